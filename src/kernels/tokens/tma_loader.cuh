#pragma once

#include "kernels/ptx/tma.cuh"
#include "kernels/schedule/tile.h"
#include "kernels/tokens/tma_tokens.h"

namespace solgemm::internal {

// Loads one tile's tokens, a box at a time. It is made after the wait for the kernel before.
class TmaTokenLoader {
 public:
  static constexpr bool kByWholeWarps = false;  // one thread of each producer warp calls load
  static constexpr int kArrivalsPerBox = 0;     // on a stage's barrier, which counts TMA's bytes

  __device__ static void prefetch(const TmaTokens& tokens) {
    ptx::prefetch_tensor_map(&tokens.map);
  }

  template <typename Scheduler>
  __device__ TmaTokenLoader(const TmaTokens& tokens, const Scheduler& scheduler)
      : map_(scheduler.in_tail() ? &tokens.tail_map : &tokens.map) {}

  template <typename Transport, typename Schedule>
  __device__ void load(const Schedule& schedule, uint32_t destination, uint32_t barrier,
                       uint64_t policy, int k, const Tile& tile) const {
    Transport::load_tokens(schedule, {map_, destination, barrier, policy}, k, tile);
  }

 private:
  const CUtensorMap* map_;
};

}  // namespace solgemm::internal
