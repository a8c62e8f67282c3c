#include <cstring>
#include <vector>

#include "blackwell/model/kernel.cuh"
#include "blackwell/suite.h"
#include "emulator/controls.h"
#include "kernels/launch_tiled.h"

namespace solgemm::test::model {
namespace {

template <typename Variant>
struct ModelledKernel {
  // The model tells tensor maps apart by their addresses, so its threads share one copy.
  static void run(const DenseParams own) {
    static DenseParams params;
    params = own;
    run_modelled<Variant>(params);
  }

  static const void* address() { return reinterpret_cast<const void*>(&run); }
};

}  // namespace

bool is_emulated() { return true; }

Misuses run(const internal::Problem& problem, const internal::Plan& plan,
            const Sabotage& sabotage) {
  emulator::controls.card = emulator::kB200;
  std::vector<Sm> sms(plan.schedule.ctas);
  std::vector<TensorMemory> memories(sms.size());
  std::memset(static_cast<void*>(memories.data()), 0xff, memories.size() * sizeof(TensorMemory));
  machine = {.sms = sms.data(), .memories = memories.data(), .sabotage = sabotage, .misuses = 0};
  const void* kernel = blackwell::kernel_for<ModelledKernel>(plan, problem.shape.dtype);
  internal::launch_tiled({kernel, kThreads, blackwell::tile_demand(plan)}, problem, plan, b200());
  return machine.misuses;
}

}  // namespace solgemm::test::model
