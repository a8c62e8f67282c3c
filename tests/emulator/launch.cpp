#include "emulator/launch.h"

#include <mutex>
#include <utility>

#include "emulator/async_copies.h"
#include "emulator/controls.h"
#include "emulator/shared_memory.h"
#include "emulator/tensor_cores.h"

namespace solgemm::test::emulator {
namespace {

Waiters on_previous_kernel;
bool previous_kernel_will_end = false;

const cudaLaunchAttributeValue* attribute(const cudaLaunchConfig_t& config,
                                          cudaLaunchAttributeID id) {
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    if (config.attrs[i].id == id) return &config.attrs[i].val;
  }
  return nullptr;
}

dim3 cluster_of(const cudaLaunchConfig_t& config) {
  const auto* value = attribute(config, cudaLaunchAttributeClusterDimension);
  if (value == nullptr) return {};
  return {value->clusterDim.x, value->clusterDim.y, value->clusterDim.z};
}

void end_previous_kernel() {
  if (controls.previous_kernel) std::exchange(controls.previous_kernel, nullptr)();
}

// So late that a thread that does not wait has by then done whatever it can.
void end_previous_kernel_later() {
  constexpr uint32_t kDelayNs = 200'000;
  if (!controls.previous_kernel || std::exchange(previous_kernel_will_end, true)) return;
  later(kDelayNs, [] {
    end_previous_kernel();
    on_previous_kernel.wake();
  });
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  constexpr unsigned kLargestCluster = 8;
  constexpr unsigned kMostThreads = 1024;
  static std::mutex one_kernel_at_a_time;
  const std::scoped_lock lock(one_kernel_at_a_time);
  const dim3 grid = config.gridDim;
  const dim3 cluster = cluster_of(config);
  const unsigned ctas = cluster.x * cluster.y;
  const unsigned threads = config.blockDim.x;
  if (grid.x == 0 || grid.x % cluster.x != 0 || grid.y != cluster.y || ctas > kLargestCluster ||
      threads > kMostThreads || threads % kWarpLanes != 0) {
    return cudaErrorInvalidConfiguration;
  }
  const auto* overlap = attribute(config, cudaLaunchAttributeProgrammaticStreamSerialization);
  if (overlap == nullptr || overlap->programmaticStreamSerializationAllowed == 0) {
    end_previous_kernel();
  }
  on_previous_kernel = {};
  previous_kernel_will_end = false;
  for (uint32_t index = 0; index < grid.x / cluster.x; ++index) {
    reset_shared_memory(ctas, config.dynamicSmemBytes);
    reset_async_copies(ctas * threads);
    reset_wgmmas(ctas * threads / kWarpLanes);
    run_cluster(grid, config.blockDim, cluster, index, [&] {
      end_previous_kernel_later();
      thread();
    });
    check_that_no_wgmma_runs();
  }
  return cudaSuccess;
}

void wait_for_previous_kernel() {
  if (controls.previous_kernel && !omits(Step::kPreviousKernelWait)) on_previous_kernel.wait();
}

}  // namespace solgemm::test::emulator
