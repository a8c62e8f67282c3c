#pragma once

#include "kernels/tiled_params.h"

namespace solgemm::internal {

struct TiledKernel {
  const void* function;  // takes one KernelParams
  int threads;
  TileDemand demand;
};

// The halves of launch_with_policies. The first also gives the thread the context that encoding a
// tensor map needs.
void prepare_launch(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                    const Gpu& gpu);
void launch_prepared(const TiledKernel& kernel, void* params, const Problem& problem,
                     const Plan& plan);

// Validates the plan, and queues the kernel on the problem's stream.
template <typename Params>
void launch_with_policies(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                          const Gpu& gpu) {
  prepare_launch(kernel, problem, plan, gpu);
  auto params = params_of<Params>(problem, plan, kernel.demand);
  launch_prepared(kernel, &params, problem, plan);
}

// The same for a kernel that takes the ProductParams of the plan's format.
void launch_tiled(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                  const Gpu& gpu);

}  // namespace solgemm::internal
