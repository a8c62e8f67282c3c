// Planning is pure host code, so every GPU's choices can be tested without that GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpu.h"
#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

// The tuned kernel if the GPU has one and TMA can address the operands, else the portable kernel.
Kernel best_kernel(const Shape& shape, const Gpu& gpu);

// The default plan of a kernel. The shape has m > 0 and n > 0. Each thread remembers the plans
// that this and find_plan have given it.
Plan choose_plan(const Shape& shape, const Gpu& gpu, Kernel kernel);

// Every plan that the search considers, from the cheapest by the model, which is the default.
std::vector<Plan> ranked_plans(const Shape& shape, const Gpu& gpu, Kernel kernel);

// The shortlist of those that `tune` times and the tests run, the default first.
std::vector<Plan> candidate_plans(const Shape& shape, const Gpu& gpu, Kernel kernel);

// The plan of that name, of any kernel that can run the shape; a kernel's name alone gives
// its default. Throws a Failure if there is none.
Plan find_plan(const Shape& shape, const Gpu& gpu, std::string_view name);

// One word with no spaces that starts with the kernel's name.
std::string plan_name(const Plan& plan);

// A few lines for people, each ending in a newline.
std::string describe_plan(const Plan& plan, const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal
