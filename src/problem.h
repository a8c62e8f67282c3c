#pragma once

#include <cstdint>

#include "epilogue.h"
#include "formats/format.h"
#include "operand.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {

// All that a plan may depend on. `n` counts C's columns, so a gated call reads 2n weight rows.
struct Shape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  solgemm_dtype dtype = SOLGEMM_F16;
  Epilogue epilogue{};
  // A and dense weights start, and have row strides, on multiples of 16 bytes.
  bool inputs_aligned = true;
  WeightFormat format = WeightFormat::kDense;
  bool two_weights = false;  // gate and up were given apart
};

constexpr int64_t weight_rows(const Shape& shape) {
  return shape.n * shape.epilogue.rows_per_column();
}

// Whether the up half of a merged, packed gate starts inside a group of rows.
constexpr bool is_skewed(const Shape& shape) {
  return shape.format == WeightFormat::kPacked && shape.epilogue.gated() && !shape.two_weights &&
         shape.n % packed::kUnitRows != 0;
}

constexpr double weight_bytes(const Shape& shape) {
  return traits_of(shape.format).bytes_per_weight() * shape.epilogue.rows_per_column() *
         static_cast<double>(shape.n) * static_cast<double>(shape.k);
}

// A call whose arguments have been checked.
struct Problem {
  Shape shape;
  InputMatrix tokens;
  AnyWeights weights;  // in the shape's format
  void* output = nullptr;
  int64_t output_stride = 0;
  void* stream = nullptr;
  bool constant_weights = false;  // they may be read while the kernel before still runs
};

// Throws a Failure that names the argument at fault.
Problem checked_problem(const solgemm_args& args);

}  // namespace solgemm::internal
