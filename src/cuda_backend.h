// The library's door to CUDA. In a build without CUDA its functions throw a Failure that says so.
#pragma once

#include <cstdint>

#include "gpu.h"
#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

// The calling thread's current device, with no more SMs than the limit, or if that is 0 than
// SOLGEMM_SM_LIMIT.
Gpu current_gpu(int64_t sm_limit = 0);

// Refuses a pointer that is not to that device's memory.
void check_on_gpu(const char* name, const void* data);

// Queues one kernel on the problem's stream. The shape has m > 0 and n > 0.
void launch(const Problem& problem, const Plan& plan, const Gpu& gpu);

}  // namespace solgemm::internal
