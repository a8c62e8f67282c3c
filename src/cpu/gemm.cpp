// Every element is summed by the same code in the same order (kLanes interleaved partial sums, then
// those), so its bits depend neither on M nor on the number of threads.
#include "cpu/gemm.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <exception>
#include <iterator>
#include <thread>
#include <vector>

#include "cpu/numbers.h"

// One binary runs on any x86-64, and uses AVX2 and FMA where they exist.
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12
#define SOLGEMM_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define SOLGEMM_VECTORISED
#endif

namespace solgemm::internal {
namespace {

constexpr int kLanes = 8;
constexpr int kTileTokens = 3;  // 3 x 4 sums and their operands fill 16 vector registers
constexpr int kTileRows = 4;
constexpr int64_t kTaskTokens = 48;
constexpr int64_t kTaskColumns = 256;
constexpr double kProductsPerThread = 2e6;  // less work than this does not pay for a thread

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using TileSums = std::array<std::array<float, kTileRows>, kTileTokens>;

int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }

SOLGEMM_VECTORISED void widen(const uint16_t* row, int64_t k, solgemm_dtype dtype, float* wide) {
  if (dtype == SOLGEMM_F16) {
    for (int64_t i = 0; i < k; ++i) wide[i] = f16_to_float(row[i]);
  } else {
    for (int64_t i = 0; i < k; ++i) wide[i] = bf16_to_float(row[i]);
  }
}

SOLGEMM_VECTORISED TileSums multiply_tile(const float* tokens, const float* weights, int64_t k) {
  Lanes partial[kTileTokens][kTileRows] = {};
  for (int64_t i = 0; i < k; i += kLanes) {
    for (int row = 0; row < kTileRows; ++row) {
      Lanes weight;
      std::memcpy(&weight, weights + row * k + i, sizeof weight);
      for (int token = 0; token < kTileTokens; ++token) {
        Lanes input;
        std::memcpy(&input, tokens + token * k + i, sizeof input);
        partial[token][row] += input * weight;
      }
    }
  }
  TileSums sums{};
  for (int token = 0; token < kTileTokens; ++token) {
    for (int row = 0; row < kTileRows; ++row) {
      const Lanes p = partial[token][row];
      sums[token][row] = ((p[0] + p[4]) + (p[2] + p[6])) + ((p[1] + p[5]) + (p[3] + p[7]));
    }
  }
  return sums;
}

// One thread's fp32 copies of the rows in use, padded with zeros to whole vectors.
class Worker {
 public:
  explicit Worker(const Problem& problem)
      : problem_(problem),
        shape_(problem.shape),
        padded_k_(divide_up(shape_.k, kLanes) * kLanes),
        tile_columns_(shape_.epilogue.gated() ? kTileRows / 2 : kTileRows),
        tokens_(divide_up(std::min(shape_.m, kTaskTokens), kTileTokens) * kTileTokens * padded_k_),
        weights_(kTileRows * padded_k_) {}

  void run_task(int64_t first_token, int64_t first_column) {
    const int64_t tokens = std::min(kTaskTokens, shape_.m - first_token);
    const int64_t end_column = std::min(first_column + kTaskColumns, shape_.n);
    load(problem_.tokens, first_token, tokens, tokens_.data());
    for (int64_t column = first_column; column < end_column; column += tile_columns_) {
      const int64_t columns = std::min(tile_columns_, end_column - column);
      load(problem_.weights, column, columns, weights_.data());
      if (shape_.epilogue.gated()) {
        load(problem_.up_weights, column, columns, weights_.data() + tile_columns_ * padded_k_);
      }
      for (int64_t token = 0; token < tokens; token += kTileTokens) {
        const TileSums sums =
            multiply_tile(tokens_.data() + token * padded_k_, weights_.data(), padded_k_);
        for (int64_t i = 0; i < std::min<int64_t>(kTileTokens, tokens - token); ++i) {
          store(sums[i], first_token + token + i, column, columns);
        }
      }
    }
  }

 private:
  void load(const InputMatrix& matrix, int64_t first_row, int64_t rows, float* wide) const {
    for (int64_t row = 0; row < rows; ++row) {
      widen(static_cast<const uint16_t*>(matrix.data) + (first_row + row) * matrix.stride, shape_.k,
            shape_.dtype, wide + row * padded_k_);
    }
  }

  [[nodiscard]] float with_bias(float sum, int64_t weight_row) const {
    const auto* bias = static_cast<const uint16_t*>(problem_.shape.epilogue.bias);
    return bias == nullptr ? sum : sum + to_float(bias[weight_row], shape_.dtype);
  }

  void store(const TileSums::value_type& sums, int64_t token, int64_t column,
             int64_t columns) const {
    uint16_t* output = static_cast<uint16_t*>(problem_.output) + token * problem_.output_stride;
    for (int64_t i = 0; i < columns; ++i) {
      float value = with_bias(sums[i], column + i);
      if (shape_.epilogue.gated()) {
        const float up = with_bias(sums[tile_columns_ + i], shape_.n + column + i);
        value = value / (1 + std::exp(-value)) * up;
      }
      output[column + i] = from_float(value, shape_.dtype);
    }
  }

  Problem problem_;
  Shape shape_;
  int64_t padded_k_;
  int64_t tile_columns_;
  std::vector<float> tokens_;
  std::vector<float> weights_;
};

int thread_count(const Shape& shape, int64_t tasks) {
  static const unsigned cores = std::thread::hardware_concurrency();
  const double products = static_cast<double>(std::max<int64_t>(shape.m, kLanes)) *
                          static_cast<double>(shape.n) * static_cast<double>(shape.k + kLanes);
  return std::max(1, static_cast<int>(std::min<double>({products / kProductsPerThread,
                                                        static_cast<double>(tasks),
                                                        static_cast<double>(cores)})));
}

}  // namespace

void cpu_gemm(const Problem& problem) {
  const int64_t token_blocks = divide_up(problem.shape.m, kTaskTokens);
  const int64_t tasks = token_blocks * divide_up(problem.shape.n, kTaskColumns);
  // All memory is taken first, so a call that cannot have it writes nothing.
  std::vector<Worker> workers;
  std::generate_n(std::back_inserter(workers), thread_count(problem.shape, tasks),
                  [&] { return Worker(problem); });

  std::atomic<int64_t> next_task = 0;
  const auto work = [&](Worker* worker) {
    for (int64_t task = next_task++; task < tasks; task = next_task++) {
      worker->run_task(task % token_blocks * kTaskTokens, task / token_blocks * kTaskColumns);
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(workers.size() - 1);
  for (size_t i = 1; i < workers.size(); ++i) {
    try {
      threads.emplace_back(work, &workers[i]);
    } catch (const std::exception&) {
      break;  // the threads that did start share the work
    }
  }
  work(workers.data());
}

}  // namespace solgemm::internal
