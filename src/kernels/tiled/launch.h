#pragma once

#include "kernels/tiled/geometry.h"

namespace solgemm::internal {

struct TiledKernel {
  const void* function;  // takes one TiledParams
  int threads;
  TileDemand demand;
};

// Queues the kernel on the problem's stream.
void launch_tiled(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                  const Gpu& gpu);

}  // namespace solgemm::internal
