// The library's door to CUDA. In a build without CUDA both functions throw a Failure that says so.
#pragma once

#include "gpu.h"
#include "plan.h"
#include "problem.h"

namespace solgemm::internal {

// The calling thread's current device.
Gpu current_gpu();

// Queues one kernel on the problem's stream. The shape has m > 0 and n > 0.
void launch(const Problem& problem, const Plan& plan, const Gpu& gpu);

}  // namespace solgemm::internal
