#pragma once

#include "plan/geometry.h"

namespace solgemm::internal {

struct TiledKernel {
  const void* function;  // takes the KernelParams of the weights' format
  int threads;
  TileDemand demand;
};

// Validates the plan, and queues the kernel on the problem's stream.
void launch_tiled(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                  const Gpu& gpu);

}  // namespace solgemm::internal
