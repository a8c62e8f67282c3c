// Where K is cut. This alone decides the order of summation, so it reads only the weights' shape
// and the kind of GPU: never M, the SM limit, the weights' format or which kernel runs.
#pragma once

#include "integers.h"
#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

// A narrow layer's few tiles would each wait for K / 16 dependent MMAs, and leave most SMs idle.
// Parts cost a large batch its widest tiles, so the wider the layer, the longer K must be. A gated
// call is cut as a linear call on the same matrix is.
constexpr Parts parts_of(const Shape& shape, const Gpu& gpu) {
  constexpr int64_t kLongestK = int64_t{1} << 28;
  constexpr int kStep = 128;  // every kernel has stages that divide it
  const int64_t rows = shape.two_weights ? shape.n : weight_rows(shape);
  const bool has_long_k = gpu.tuned_kernel == Kernel::kHopper ? rows <= 1024 && shape.k >= 4096
                                                              : rows <= 640 && shape.k >= 6144;
  const bool narrow = (rows <= 256 && shape.k >= 768) || has_long_k;
  if (!narrow || gpu.tuned_kernel == Kernel::kPortable || shape.k > kLongestK) return {};
  const int count = rows <= 256 && shape.k >= 4096 ? 8 : 4;
  return {count, round_up(ceil_div(static_cast<int>(shape.k), count), kStep)};
}

}  // namespace solgemm::internal
