#include <algorithm>
#include <array>

#include "kernels/blackwell/kernel.cuh"
#include "kernels/blackwell/launch.h"
#include "kernels/launch_tiled.h"
#include "kernels/ptx/tcgen05.cuh"

namespace solgemm::internal {
namespace blackwell {

template <typename Variant>
__global__ void __launch_bounds__(kThreads, 1)
    gemm_kernel(const __grid_constant__ DenseParams params) {
  run_role<Variant, ptx::Tcgen05<Variant::kCtas>>(params);
}

template <typename Variant>
struct RealKernel {
  static const void* address() { return reinterpret_cast<const void*>(&gemm_kernel<Variant>); }
};

}  // namespace blackwell

bool has_blackwell_code(int compute_capability) {
  constexpr std::array kCompiled{__CUDA_ARCH_LIST__};
  return std::ranges::find(kCompiled, 10 * compute_capability) != kCompiled.end();
}

void launch_blackwell(const Problem& problem, const Plan& plan, const Gpu& gpu) {
  const void* function = blackwell::kernel_for<blackwell::RealKernel>(plan, problem.shape.dtype);
  launch_tiled({function, blackwell::kThreads, blackwell::tile_demand(plan)}, problem, plan, gpu);
}

}  // namespace solgemm::internal
