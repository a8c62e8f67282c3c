#pragma once

#include <cstdint>

#include "epilogue.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {

inline constexpr int64_t kElementBytes = 2;

// All that a plan may depend on. `n` counts C's columns, so a gated call reads 2n weight rows.
struct Shape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  solgemm_dtype dtype = SOLGEMM_F16;
  Epilogue epilogue{};
  // A and the weights start, and have row strides, on multiples of 16 bytes.
  bool inputs_aligned = true;
};

struct InputMatrix {
  const void* data = nullptr;
  int64_t stride = 0;
};

// A call whose arguments have been checked.
struct Problem {
  Shape shape;
  InputMatrix tokens;
  InputMatrix weights;
  InputMatrix up_weights;  // set for both forms of SwiGLU
  void* output = nullptr;
  int64_t output_stride = 0;
  void* stream = nullptr;
  bool constant_weights = false;  // they may be read while the kernel before still runs
};

// Throws a Failure that names the argument at fault.
Problem checked_problem(const solgemm_args& args);

}  // namespace solgemm::internal
