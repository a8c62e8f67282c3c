#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace solgemm::test::emulator {

// Runs `thread` in every thread of the grid, and returns when all have ended. Throws if they fault.
cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// griddepcontrol.wait.
void wait_for_previous_kernel();

}  // namespace solgemm::test::emulator
