#include "check/cpu_reference.h"

#include <mutex>
#include <vector>

#include "common/parallel.h"
#include "cpu/numbers.h"

namespace solgemm::cli {
namespace {

using internal::to_float;

std::vector<double> widened_row(const Case& problem, const uint16_t* matrix, int64_t row) {
  std::vector<double> values(problem.k);
  for (int64_t i = 0; i < problem.k; ++i) {
    values[i] = to_float(matrix[(row * problem.k) + i], problem.dtype);
  }
  return values;
}

}  // namespace

float output_value(const Case& problem, const std::byte* output, int64_t index) {
  if (problem.f32_output) return reinterpret_cast<const float*>(output)[index];
  return to_float(reinterpret_cast<const uint16_t*>(output)[index], problem.dtype);
}

Comparison compare_on_cpu(const Case& problem, const Operands& operands,
                          std::span<const int64_t> rows) {
  const Judge judge(problem);
  std::vector<std::vector<double>> tokens;
  for (const int64_t row : rows) tokens.push_back(widened_row(problem, operands.tokens, row));

  const auto linear_results = [&](int64_t weight_row) {
    const std::vector<double> weights = widened_row(problem, operands.weights, weight_row);
    const float bias = problem.with_bias ? to_float(operands.bias[weight_row], problem.dtype) : 0;
    std::vector<Expected> results(tokens.size());
    for (size_t i = 0; i < tokens.size(); ++i) {
      results[i] = judge.linear(common::exact_sum(tokens[i], weights), bias);
    }
    return results;
  };

  Comparison total{};
  std::mutex mutex;
  common::parallel_for(problem.n, true, [&](int64_t column) {
    const std::vector<Expected> linear = linear_results(column);
    const auto up = problem.gated() ? linear_results(problem.n + column) : std::vector<Expected>{};
    Comparison part{};
    for (size_t i = 0; i < rows.size(); ++i) {
      const Expected expected = problem.gated() ? judge.gated(linear[i], up[i]) : linear[i];
      const int64_t index = (rows[i] * problem.n) + column;
      part.merge(judge.compare(output_value(problem, operands.output, index), expected, index));
    }
    const std::scoped_lock lock(mutex);
    total.merge(part);
  });
  return total;
}

}  // namespace solgemm::cli
