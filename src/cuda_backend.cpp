#include "cuda_backend.h"

#include <map>
#include <string>

#include "error.h"
#include "kernels/cuda_check.h"
#include "kernels/portable/launch.h"
#include "plan/architecture.h"
#include "sm_limit.h"
#ifdef SOLGEMM_WITH_BLACKWELL
#include "kernels/blackwell/launch.h"
#endif
#ifdef SOLGEMM_WITH_HOPPER
#include "kernels/hopper/launch.h"
#endif

namespace solgemm::internal {
namespace {

constexpr int kOldestComputeCapability = 80;

Kernel tuned_kernel(int compute_capability) {
  for (const Kernel kernel : {Kernel::kHopper, Kernel::kBlackwell}) {
    if (architecture_of(kernel).launcher.runs_on(compute_capability)) return kernel;
  }
  return Kernel::kPortable;
}

int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  return device;
}

Gpu query_gpu(int device) {
  cudaDeviceProp card{};
  int memory_khz = 0;
  check_cuda(cudaGetDeviceProperties(&card, device), "asking what the GPU is");
  check_cuda(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, device),
             "asking what the GPU is");
  const int compute_capability = (10 * card.major) + card.minor;
  const double transfers_per_ns = 2e-6 * memory_khz;
  const Gpu gpu{.compute_capability = compute_capability,
                .sm_count = card.multiProcessorCount,
                .shared_bytes = static_cast<int>(card.sharedMemPerBlockOptin),
                .dram_bytes_per_ns = transfers_per_ns * card.memoryBusWidth / 8,
                .tuned_kernel = tuned_kernel(compute_capability),
                .tensor_rate = tensor_rate_of(compute_capability, card.name)};
  if (!kPortableLauncher.runs_on(compute_capability)) {
    throw Failure(SOLGEMM_UNSUPPORTED, "this GPU has compute capability " +
                                           std::to_string(card.major) + "." +
                                           std::to_string(card.minor) +
                                           ": use one of 8.0 or later, or the CPU back end");
  }
  return gpu;
}

}  // namespace

Gpu current_gpu(int64_t sm_limit) {
  thread_local std::map<int, Gpu> seen;
  const int device = current_device();
  auto known = seen.find(device);
  if (known == seen.end()) known = seen.emplace(device, query_gpu(device)).first;
  return with_sm_limit(known->second, sm_limit);
}

void check_on_gpu(const char* name, const void* data) {
  const int device = current_device();
  cudaPointerAttributes found{};
  check_cuda(cudaPointerGetAttributes(&found, data), "asking where a buffer is");
  const bool on_a_gpu = found.type == cudaMemoryTypeDevice;
  if (found.type == cudaMemoryTypeManaged || (on_a_gpu && found.device == device)) return;
  refuse(std::string(name) + " is " +
         (on_a_gpu ? "on GPU " + std::to_string(found.device) : "in host memory") +
         ", expected on GPU " + std::to_string(device));
}

constexpr Launcher kPortableLauncher{
    [](int capability) { return capability >= kOldestComputeCapability; },
    [](const Problem& problem, const Plan& plan, const Gpu& /*gpu*/) {
      launch_portable(problem, plan);
    }};
#ifdef SOLGEMM_WITH_HOPPER
constexpr Launcher kHopperLauncher{[](int capability) { return capability == 90; }, launch_hopper};
#else
constexpr Launcher kHopperLauncher{};
#endif
#ifdef SOLGEMM_WITH_BLACKWELL
constexpr Launcher kBlackwellLauncher{has_blackwell_code, launch_blackwell};
#else
constexpr Launcher kBlackwellLauncher{};
#endif

void launch(const Problem& problem, const Plan& plan, const Gpu& gpu) {
  architecture_of(plan.kernel).launcher.launch(problem, plan, gpu);
}

}  // namespace solgemm::internal
