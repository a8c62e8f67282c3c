// Every element is summed by the same code in the same order (kLanes interleaved partial sums, then
// those), so its bits depend neither on M nor on the number of threads.
#include "cpu/gemm.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <variant>
#include <vector>

#include "cpu/numbers.h"
#include "cpu/packing.h"
#include "cpu/tasks.h"
#include "integers.h"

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

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using TileSums = std::array<float[kTileRows], kTileTokens>;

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

// Where one token's sums of a tile belong, for apply_epilogue.
struct Place {
  static constexpr int kRun = kTileRows / 2;
  using Sums = float[kTileRows];

  const Problem& problem;
  int64_t token;
  int64_t first_column;

  static bool up_first() { return false; }

  void add_bias(Sums& sums) const {
    const auto* bias = static_cast<const uint16_t*>(problem.shape.epilogue.bias);
    const auto add = [&](float& sum, int64_t row) {
      sum += bias == nullptr ? 0.0F : to_float(bias[row], problem.shape.dtype) + 0.0F;
    };
    for (int i = 0; i < columns(); ++i) {
      add(sums[i], first_column + i);
      if (problem.shape.epilogue.gated()) add(sums[kRun + i], problem.shape.n + first_column + i);
    }
  }

  void store_preactivations(const Sums& sums) const {
    const Epilogue& epilogue = problem.shape.epilogue;
    const int64_t first = token * epilogue.preactivation_stride + first_column;
    for (int i = 0; i < columns(); ++i) {
      epilogue.gate_preactivations[first + i] = from_float(sums[i], problem.shape.dtype);
      epilogue.up_preactivations[first + i] = from_float(sums[kRun + i], problem.shape.dtype);
    }
  }

  void store_f32(const Sums& results) const {
    std::transform(results, results + columns(), output<float>(), with_canonical_nan);
  }

  void store_rounded(const Sums& results) const {
    std::transform(results, results + columns(), output<uint16_t>(),
                   [&](float result) { return from_float(result, problem.shape.dtype); });
  }

 private:
  [[nodiscard]] int columns() const {
    return std::min<int64_t>(kTileRows / problem.shape.epilogue.rows_per_column(),
                             problem.shape.n - first_column);
  }

  template <typename Element>
  [[nodiscard]] Element* output() const {
    return static_cast<Element*>(problem.output) + token * problem.output_stride + first_column;
  }
};

// One thread's fp32 copies of the rows in use, padded with zeros to whole vectors.
class Worker {
 public:
  explicit Worker(const Problem& problem)
      : problem_(problem),
        shape_(problem.shape),
        padded_k_(round_up<int64_t>(shape_.k, kLanes)),
        tile_columns_(kTileRows / shape_.epilogue.rows_per_column()),
        tokens_(round_up<int64_t>(std::min(shape_.m, kTaskTokens), kTileTokens) * padded_k_),
        weights_(kTileRows * padded_k_),
        unpacked_(shape_.format == WeightFormat::kDense ? 0 : shape_.k) {}

  void run_task(int64_t first_token, int64_t first_column) {
    const int64_t tokens = std::min(kTaskTokens, shape_.m - first_token);
    const int64_t end_column = std::min(first_column + kTaskColumns, shape_.n);
    load(problem_.tokens, first_token, tokens, tokens_.data());
    for (int64_t column = first_column; column < end_column; column += tile_columns_) {
      std::visit([&](const auto& weights) { load_weights(weights, column); }, problem_.weights);
      for (int64_t token = 0; token < tokens; token += kTileTokens) {
        TileSums sums =
            multiply_tile(tokens_.data() + token * padded_k_, weights_.data(), padded_k_);
        for (int64_t i = 0; i < std::min<int64_t>(kTileTokens, tokens - token); ++i) {
          const Place place{problem_, first_token + token + i, column};
          if (shape_.epilogue.squared_relu) {
            apply_epilogue<Epilogues::kExperts>(shape_.epilogue, place, sums[i]);
          } else {
            apply_epilogue(shape_.epilogue, place, sums[i]);
          }
          if (!shape_.epilogue.f32_output) place.store_rounded(sums[i]);
        }
      }
    }
  }

 private:
  static const uint16_t* row_of(const InputMatrix& matrix, int64_t row) {
    return static_cast<const uint16_t*>(matrix.data) + row * matrix.stride;
  }

  const uint16_t* row_of(const packed::Matrix& matrix, int64_t row) {
    decode_row(matrix, row, shape_.k, unpacked_.data());
    return unpacked_.data();
  }

  template <typename Matrix>
  void load(const Matrix& matrix, int64_t first_row, int64_t rows, float* wide) {
    for (int64_t row = 0; row < rows; ++row) {
      widen(row_of(matrix, first_row + row), shape_.k, shape_.dtype, wide + row * padded_k_);
    }
  }

  template <typename Matrix>
  void load_weights(const Weights<Matrix>& weights, int64_t column) {
    const int64_t columns = std::min(tile_columns_, shape_.n - column);
    load(weights.first, column, columns, weights_.data());
    if (shape_.epilogue.gated()) {
      load(weights.up, column, columns, weights_.data() + tile_columns_ * padded_k_);
    }
  }

  Problem problem_;
  Shape shape_;
  int64_t padded_k_;
  int64_t tile_columns_;
  std::vector<float> tokens_;
  std::vector<float> weights_;
  std::vector<uint16_t> unpacked_;
};

}  // namespace

void cpu_gemm(const Problem& problem) {
  const Shape& shape = problem.shape;
  const int64_t token_blocks = ceil_div(shape.m, kTaskTokens);
  const int64_t tasks = token_blocks * ceil_div(shape.n, kTaskColumns);
  const double products = static_cast<double>(std::max<int64_t>(shape.m, kLanes)) *
                          static_cast<double>(shape.n) * static_cast<double>(shape.k + kLanes);
  const int threads = thread_count(products, tasks);
  // All memory is taken first, so a call that cannot have it writes nothing.
  std::vector<Worker> workers;
  std::generate_n(std::back_inserter(workers), threads, [&] { return Worker(problem); });
  run_tasks(threads, tasks, [&](int thread, int64_t task) {
    workers[thread].run_task(task % token_blocks * kTaskTokens, task / token_blocks * kTaskColumns);
  });
}

}  // namespace solgemm::internal
