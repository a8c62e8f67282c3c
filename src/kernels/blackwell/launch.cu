#include <algorithm>
#include <array>

#include "kernels/blackwell/kernel.cuh"
#include "kernels/blackwell/launch.h"
#include "kernels/blackwell/tcgen05.cuh"
#include "kernels/tiled/launch.h"

namespace solgemm::internal {
namespace blackwell {

template <typename Element, int kCtas>
__global__ void __launch_bounds__(kThreads, 1)
    gemm_kernel(const __grid_constant__ DenseParams params) {
  run_role<Element, ptx::Tcgen05<kCtas>>(params);
}

template <typename Element>
const void* variant(const Plan& plan) {
  return reinterpret_cast<const void*>(plan.cluster.ctas == kPair ? &gemm_kernel<Element, kPair>
                                                                  : &gemm_kernel<Element, 1>);
}

}  // namespace blackwell

bool has_blackwell_code(int compute_capability) {
  constexpr std::array kCompiled{__CUDA_ARCH_LIST__};
  return std::ranges::find(kCompiled, 10 * compute_capability) != kCompiled.end();
}

void launch_blackwell(const Problem& problem, const Plan& plan, const Gpu& gpu) {
  const void* function = blackwell::variant<__half>(plan);
#ifndef SOLGEMM_ONLY_F16
  if (problem.shape.dtype == SOLGEMM_BF16) function = blackwell::variant<__nv_bfloat16>(plan);
#endif
  launch_tiled({function, blackwell::kThreads, blackwell::tile_demand(plan)}, problem, plan, gpu);
}

}  // namespace solgemm::internal
