#include "cases/case.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace solgemm::cli {

internal::Shape shape_of(const Case& problem) {
  internal::Shape shape{.m = problem.m, .n = problem.n, .k = problem.k, .dtype = problem.dtype};
  shape.epilogue = {.gate = problem.epilogue, .f32_output = problem.f32_output};
  // A single row has no stride, and neither have packed weights.
  const bool rows_aligned = problem.k % 8 == 0;
  const bool weights_aligned = problem.packed || rows_aligned || problem.weight_rows() == 1;
  shape.inputs_aligned = (rows_aligned || problem.m == 1) && weights_aligned;
  shape.format = problem.packed ? internal::WeightFormat::kPacked : internal::WeightFormat::kDense;
  return shape;
}

Case with_weight_shape(Case layer, int64_t weight_rows, int64_t k) {
  if (layer.gated() && weight_rows % 2 != 0) {
    throw std::runtime_error(
        fmt::format("N counts the gate and up rows together, so {} needs it even, not {}",
                    name_of(layer.epilogue), weight_rows));
  }
  layer.n = layer.gated() ? weight_rows / 2 : weight_rows;
  layer.k = k;
  return layer;
}

void check_sizes(const Case& problem) {
  constexpr int64_t kLargestSize = INT32_MAX;          // cuBLAS's limit
  constexpr int64_t kMostElements = int64_t{1} << 39;  // 1 TiB
  const int64_t rows = problem.weight_rows();
  for (const auto& [name, size] : {std::pair{'M', problem.m}, {'N', rows}, {'K', problem.k}}) {
    if (size < 1 || size > kLargestSize) {
      throw std::runtime_error(
          fmt::format("{} must be from 1 to {}, not {}", name, kLargestSize, size));
    }
  }
  if (std::max({problem.m * problem.k, rows * problem.k, problem.m * rows}) > kMostElements) {
    throw std::runtime_error(fmt::format("M={} N={} K={} is too large: a matrix would pass 1 TiB",
                                         problem.m, rows, problem.k));
  }
}

std::string_view epilogue_name(const Case& problem) {
  return problem.with_bias ? "bias" : name_of(problem.epilogue);
}

std::string layer_name(const Case& problem) {
  std::string name =
      fmt::format("N={} K={} {}", problem.weight_rows(), problem.k, name_of(problem.dtype));
  if (problem.f32_output) name += " to fp32";
  if (problem.gated() || problem.with_bias) name += fmt::format(" {}", epilogue_name(problem));
  return problem.packed ? name + " packed" : name;
}

}  // namespace solgemm::cli
