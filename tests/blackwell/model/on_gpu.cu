#include "blackwell/model/kernel.cuh"
#include "cuda_backend.h"
#include "kernels/launch_tiled.h"
#include "support/device.h"

namespace solgemm::test::model {
namespace {

template <typename Variant>
__global__ void __launch_bounds__(kThreads, 1)
    modelled_kernel(const __grid_constant__ DenseParams params) {
  run_modelled<Variant>(params);
}

template <typename Variant>
struct ModelledKernel {
  static const void* address() { return reinterpret_cast<const void*>(&modelled_kernel<Variant>); }
};

template <typename Part>
std::shared_ptr<Part> filled_on_device(int count, int byte) {
  const size_t bytes = count * sizeof(Part);
  const auto block = allocate_on_device(static_cast<int64_t>(bytes / sizeof(uint16_t)));
  require(cudaMemset(block.get(), byte, bytes));
  return std::reinterpret_pointer_cast<Part>(block);
}

}  // namespace

bool is_emulated() { return false; }

Misuses run(const internal::Problem& problem, const internal::Plan& plan,
            const Sabotage& sabotage) {
  const auto sms = filled_on_device<Sm>(plan.schedule.ctas, 0);
  const auto memories = filled_on_device<TensorMemory>(plan.schedule.ctas, 0xff);
  Machine state{.sms = sms.get(), .memories = memories.get(), .sabotage = sabotage, .misuses = 0};
  alone([&] { return cudaMemcpyToSymbol(machine, &state, sizeof(state)); });
  const void* kernel = blackwell::kernel_for<ModelledKernel>(plan, problem.shape.dtype);
  internal::launch_tiled({kernel, kThreads, blackwell::tile_demand(plan)}, problem, plan,
                         internal::current_gpu());
  alone([&] { return cudaMemcpyFromSymbol(&state, machine, sizeof(state)); });
  return state.misuses;
}

}  // namespace solgemm::test::model
