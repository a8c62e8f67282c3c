// A layer's last kernel: a thread adds 8 columns of a token's slots, in their order.
#include "kernels/experts/params.h"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::experts {
namespace {

// Of slots, which are loaded together.
template <typename Element, int kCount>
struct Batch {
  int places[kCount];
  float weights[kCount];

  __device__ __forceinline__ void find(const SumParams& params, uint32_t token, int first) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int slot = first + i;
      const bool exists = slot < params.top_k;
      places[i] =
          ptx::load_fresh_word_or(kNoPlace, exists, params.places + (token * params.top_k) + slot);
      if (!exists) continue;
      weights[i] = params.weights.is_wide ? params.weights.at<float>(token, slot)
                                          : to_float(params.weights.at<Element>(token, slot));
    }
  }

  __device__ __forceinline__ void add_to(float (&sums)[kVectorElements], const SumParams& params,
                                         int column) const {
    uint4 rows[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      rows[i] = ptx::load_fresh_chunk_if(
          places[i] >= 0,
          params.results + (int64_t{places[i] & ~kSpreadPlace} * params.threads.hidden) + column);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (places[i] < 0) continue;
      Element values[kVectorElements];
      memcpy(static_cast<void*>(values), &rows[i], sizeof values);
#pragma unroll
      for (int j = 0; j < kVectorElements; ++j)
        sums[j] = fmaf(weights[i], to_float(values[j]), sums[j]);
    }
  }
};

template <typename Element>
__global__ void __launch_bounds__(TokenThreads::kCount)
    sum_slots(const __grid_constant__ SumParams params) {
  constexpr int kBatch = 10;
  const auto [token, column] = params.threads.place(blockIdx.x, threadIdx.x);
  Batch<Element, kBatch> batch{};
  batch.find(params, token,
             0);  // the routing has ended, or the kernel before would not have let this start
  ptx::wait_then_let_next_kernel_start();
  if (column >= params.threads.hidden) return;
  float sums[kVectorElements] = {};
#pragma unroll 1
  for (int first = kBatch;; first += kBatch) {
    batch.add_to(sums, params, column);
    if (first >= params.top_k) break;
    batch.find(params, token, first);
  }
  ptx::store_global_vector(
      params.y + (token * params.y_stride) + column,
      {round_pair<Element>(sums[0], sums[1]), round_pair<Element>(sums[2], sums[3]),
       round_pair<Element>(sums[4], sums[5]), round_pair<Element>(sums[6], sums[7])});
}

}  // namespace

const void* sum_kernel(solgemm_dtype dtype) {
  return dtype == SOLGEMM_BF16 ? reinterpret_cast<const void*>(&sum_slots<__nv_bfloat16>)
                               : reinterpret_cast<const void*>(&sum_slots<__half>);
}

}  // namespace solgemm::internal::experts
