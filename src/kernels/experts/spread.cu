// Copies each token to those of its places that belong to busy experts, whose tiles can then come
// by TMA. A thread takes 8 columns.
#include "kernels/experts/params.h"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::experts {
namespace {

__global__ void __launch_bounds__(TokenThreads::kCount)
    spread(const __grid_constant__ SpreadParams params) {
  const auto [token, column] = params.threads.place(blockIdx.x, threadIdx.x);
  ptx::wait_then_let_next_kernel_start();
  const bool exists = column < params.threads.hidden;
  const uint4 vector =
      ptx::load_fresh_chunk_if(exists, params.x + (token * params.x_stride) + column);
#pragma unroll 1
  for (int first = 0; first < params.top_k; first += kWarpThreads) {
    const int slot = first + ptx::lane();
    const int own = ptx::load_fresh_word_or(kNoPlace, slot < params.top_k,
                                            params.places + (token * params.top_k) + slot);
    for (int lane = 0; lane < min(kWarpThreads, params.top_k - first); ++lane) {
      const int place = __shfl_sync(~0U, own, lane);
      if (exists && place >= kSpreadPlace) {
        ptx::store_global_vector(
            params.rows + (int64_t{place - kSpreadPlace} * params.threads.hidden) + column, vector);
      }
    }
  }
}

}  // namespace

const void* spread_kernel() { return reinterpret_cast<const void*>(&spread); }

}  // namespace solgemm::internal::experts
