#include "cpu_reference.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "cpu/numbers.h"

namespace solgemm::cli {
namespace {

using internal::to_float;

// Calls work(begin, end) on a share of [0, count) for each core.
template <typename Work>
void in_parallel(int64_t count, const Work& work) {
  const int64_t shares = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::future<void>> tasks;
  tasks.reserve(shares);
  for (int64_t i = 0; i < shares; ++i) {
    tasks.push_back(std::async(work, count * i / shares, count * (i + 1) / shares));
  }
  for (auto& task : tasks) task.get();
}

std::vector<float> widened_row(const Case& problem, const uint16_t* matrix, int64_t row) {
  std::vector<float> values(problem.k);
  for (int64_t i = 0; i < problem.k; ++i) {
    values[i] = to_float(matrix[(row * problem.k) + i], problem.dtype);
  }
  return values;
}

Sum exact_sum(std::span<const float> tokens, std::span<const float> weights) {
  double value = 0;
  double magnitude = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const double product = static_cast<double>(tokens[i]) * weights[i];
    value += product;
    magnitude += std::abs(product);
  }
  return {.value = static_cast<float>(value), .magnitude = static_cast<float>(magnitude)};
}

}  // namespace

void fill_on_cpu(std::span<uint16_t> elements, solgemm_dtype dtype, NormalSequence values) {
  in_parallel(std::ssize(elements), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) elements[i] = internal::from_float(values(i), dtype);
  });
}

Comparison compare_on_cpu(const Case& problem, const Operands& operands,
                          std::span<const int64_t> rows) {
  const Judge judge(problem);
  const bool swiglu = problem.epilogue == Epilogue::kSwiglu;
  std::vector<std::vector<float>> tokens;
  for (const int64_t row : rows) tokens.push_back(widened_row(problem, operands.tokens, row));

  const auto compare_column = [&](int64_t column, Comparison& comparison) {
    const auto weights = widened_row(problem, operands.weights, column);
    const auto up = swiglu ? widened_row(problem, operands.weights, problem.columns() + column)
                           : std::vector<float>{};
    const float bias =
        operands.bias != nullptr ? to_float(operands.bias[column], problem.dtype) : 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Sum sum = exact_sum(tokens[i], weights);
      const Expected expected =
          swiglu ? judge.swiglu(sum, exact_sum(tokens[i], up)) : judge.linear(sum, bias);
      const int64_t index = (rows[i] * problem.columns()) + column;
      const float actual = to_float(operands.output[index], problem.dtype);
      comparison.merge(judge.compare(actual, expected, index));
    }
  };

  Comparison total{};
  std::mutex mutex;
  in_parallel(problem.columns(), [&](int64_t begin, int64_t end) {
    Comparison share{};
    for (int64_t column = begin; column < end; ++column) compare_column(column, share);
    const std::scoped_lock lock(mutex);
    total.merge(share);
  });
  return total;
}

}  // namespace solgemm::cli
