#pragma once

#include "gpu.h"
#include "problem.h"

namespace solgemm::internal {

struct Plan {
  Kernel kernel = Kernel::kPortable;
  int tile_rows = 0;    // weight rows of one CTA's tile; for SwiGLU, gate and up together
  int tile_tokens = 0;  // rows of A in that tile
  // The rest is for the tuned kernels alone.
  bool swapped = true;  // weights on the MMA's M side and tokens on its N side; else "plain"
  int stage_k = 0;      // elements of K in one stage of the ring
  int stages = 0;
  int run_stages = 1;  // stages whose weights are fetched together; a power of two
  int token_lag = 0;   // tokens are fetched this many stages later, so the ring holds fewer of them
  int cluster = 1;     // CTAs that share the operand on the MMA's N side
  int ctas = 0;
  int band_tiles = 1;   // token tiles that stay in L2 while the weights pass
  int tail_tokens = 0;  // the last wave is cut into narrower tiles of this many; 0 if it is not
  bool drains = false;  // Hopper: a stage is freed before the next is started, not after

  [[nodiscard]] constexpr int token_stages() const { return stages - token_lag; }

  bool operator==(const Plan&) const = default;
};

}  // namespace solgemm::internal
