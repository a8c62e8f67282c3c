#include "kernels/launch_tiled.h"

#include <array>

#include "kernels/cuda_check.h"
#include "kernels/shared_memory.h"
#include "kernels/weights/dense.h"
#include "kernels/weights/packed.h"
#include "plan/validate.h"

namespace solgemm::internal {
namespace {

template <typename Layout>
void launch_with(KernelParams<Layout> params, const TiledKernel& kernel, const Problem& problem,
                 const Plan& plan) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  const Grid grid = grid_of(plan);
  cudaLaunchConfig_t config{
      .gridDim = dim3(grid.x, grid.y),
      .blockDim = dim3(kernel.threads),
      .dynamicSmemBytes = static_cast<size_t>(params.tiled.shared.total_bytes),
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
  void* argument = &params;
  check_cuda(cudaLaunchKernelExC(&config, kernel.function, &argument), "launching the kernel");
}

}  // namespace

void launch_tiled(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                  const Gpu& gpu) {
  validate(plan, problem.shape, gpu);
  allow_shared_memory(kernel.function, gpu.shared_bytes);
  if (plan.tile.format == WeightFormat::kPacked) {
    launch_with(make_packed_params(problem, plan, kernel.demand), kernel, problem, plan);
  } else {
    launch_with(make_dense_params(problem, plan, kernel.demand), kernel, problem, plan);
  }
}

}  // namespace solgemm::internal
