#include "kernels/launch_tiled.h"

#include <array>

#include "kernels/cuda_check.h"
#include "kernels/shared_memory.h"
#include "plan/validate.h"

namespace solgemm::internal {

void prepare_launch(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                    const Gpu& gpu) {
  validate(plan, problem.shape, gpu);
  allow_shared_memory(kernel.function, gpu.shared_bytes);
}

void launch_prepared(const TiledKernel& kernel, void* params, const Problem& problem,
                     const Plan& plan) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  const Grid grid = grid_of(plan);
  cudaLaunchConfig_t config{
      .gridDim = dim3(grid.x, grid.y),
      .blockDim = dim3(kernel.threads),
      .dynamicSmemBytes = static_cast<size_t>(shared_layout(plan, kernel.demand).total_bytes),
      .stream = static_cast<cudaStream_t>(problem.stream),
      .attrs = attributes.data(),
      .numAttrs = 0};
  if (plan.cluster.ctas > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(plan.cluster.neighbours()), config.gridDim.y,
                                1};
  }
  if (problem.constant_weights) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  check_cuda(cudaLaunchKernelExC(&config, kernel.function, &params), "launching the kernel");
}

void launch_tiled(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                  const Gpu& gpu) {
  if (plan.tile.format == WeightFormat::kPacked) {
    launch_with_policies<PackedParams>(kernel, problem, plan, gpu);
  } else {
    launch_with_policies<DenseParams>(kernel, problem, plan, gpu);
  }
}

}  // namespace solgemm::internal
