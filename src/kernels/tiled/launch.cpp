#include "kernels/tiled/launch.h"

#include <array>

#include "kernels/cuda_check.h"
#include "kernels/tiled/params.h"

namespace solgemm::internal {

void launch_tiled(const TiledKernel& kernel, const Problem& problem, const Plan& plan,
                  const Gpu& gpu) {
  // On every call, because the limit belongs to a context and those come and go unseen. It also
  // gives a new thread its context, which encoding a tensor map needs.
  check_cuda(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  gpu.shared_bytes),
             "reserving shared memory");
  TiledParams params = make_tiled_params(problem, plan, kernel.demand);

  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{.gridDim = dim3(plan.ctas),
                            .blockDim = dim3(kernel.threads),
                            .dynamicSmemBytes = static_cast<size_t>(params.shared.total_bytes),
                            .stream = static_cast<cudaStream_t>(problem.stream),
                            .attrs = attributes.data(),
                            .numAttrs = 0};
  if (plan.cluster > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(plan.cluster), 1, 1};
  }
  if (problem.constant_weights) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  void* argument = &params;
  check_cuda(cudaLaunchKernelExC(&config, kernel.function, &argument), "launching the kernel");
}

}  // namespace solgemm::internal
