#include "kernels/portable/launch.h"

#include "kernels/cuda_check.h"
#include "kernels/portable/params.h"
#include "kernels/shared_memory.h"

namespace solgemm::internal {
namespace {

using portable::Geometry;
using portable::Params;

const void* kernel_for(const portable::Variant& variant, solgemm_dtype dtype) {
  using enum WeightFormat;
  if (variant.format == kPacked) return portable::kernel_address<SOLGEMM_BF16, kPacked>(variant);
  return dtype == SOLGEMM_BF16 ? portable::kernel_address<SOLGEMM_BF16, kDense>(variant)
                               : portable::kernel_address<SOLGEMM_F16, kDense>(variant);
}

}  // namespace

void launch_portable(const Problem& problem, const Plan& plan) {
  const Geometry geometry = portable_geometry(plan, problem.shape);
  Params params = portable::params_of(problem, plan, geometry);
  const void* kernel = kernel_for(geometry.warp, problem.shape.dtype);
  allow_shared_memory(kernel, portable::kMostSharedBytes);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(plan.schedule.ctas);
  config.blockDim = dim3(params.threads());
  config.dynamicSmemBytes = geometry.shared_bytes(params.stages);
  config.stream = static_cast<cudaStream_t>(problem.stream);
  void* argument = &params;
  check_cuda(cudaLaunchKernelExC(&config, kernel, &argument), "launching the portable kernel");
}

}  // namespace solgemm::internal
