#pragma once

#include "kernels/blackwell/variant.cuh"
#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/tma.cuh"

namespace solgemm::internal::blackwell {

// Each CTA of a pair fetches its own tile of the M side, and its half of the N side. All copies
// signal the even CTA, which multiplies for both.
template <typename Variant, typename Isa>
struct PairTransport {
  __device__ static void expect(uint32_t barrier, uint32_t bytes) {
    if (ptx::cluster_rank() == 0) ptx::arrive_expecting(barrier, kPair * bytes);
  }

  __device__ static void load_2d(const ptx::TmaCopy& copy, int k, int row) {
    Isa::pair_load_2d(signalling_even_cta(copy), k, row);
  }

  __device__ static void load_5d(const ptx::TmaCopy& copy, int4 corner) {
    Isa::pair_load_5d(signalling_even_cta(copy), corner);
  }

  __device__ static void load_tokens(const StaticSchedule& /*schedule*/, const ptx::TmaCopy& copy,
                                     int k, const Tile& tile) {
    const int share_start = Variant::kIsPlain ? 0 : ptx::cluster_rank() * (tile.tokens / kPair);
    load_2d(copy, k, tile.token + share_start);
  }

 private:
  __device__ static ptx::TmaCopy signalling_even_cta(ptx::TmaCopy copy) {
    copy.barrier = ptx::in_cta(copy.barrier, 0);
    return copy;
  }
};

}  // namespace solgemm::internal::blackwell
