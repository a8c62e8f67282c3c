#include "support/backend.h"

#include <cstdlib>
#include <optional>
#include <string_view>

#include "cuda_backend.h"
#include "plan/planner.h"
#include "solgemm/solgemm.hpp"

#ifdef SOLGEMM_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace solgemm::test {
namespace {

std::vector<std::string> gpu_plans(const solgemm_args& args,
                                   std::optional<internal::Kernel> kernel) {
  const internal::Shape shape = internal::checked_problem(args).shape;
  const internal::Gpu gpu = internal::current_gpu();
  std::vector<std::string> names;
  for (const internal::Plan& plan :
       candidate_plans(shape, gpu, kernel.value_or(best_kernel(shape, gpu)))) {
    names.push_back(plan_name(plan));
  }
  return names;
}

void end_test(const std::string& why) {
  const char* required = std::getenv("SOLGEMM_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1") {
    FAIL() << "SOLGEMM_REQUIRE_GPU=1, but " << why;
  }
  GTEST_SKIP() << why;
}

}  // namespace

Backend cpu_backend() {
  return {.name = "cpu",
          .memory = Memory(SOLGEMM_CPU),
          .plans = [](const solgemm_args&) { return std::vector<std::string>{"cpu"}; },
          .run = gemm};
}

Backend gpu_backend() {
  return {.name = "gpu",
          .memory = Memory(SOLGEMM_CUDA),
          .plans = [](const solgemm_args& args) { return gpu_plans(args, std::nullopt); },
          .run = gemm};
}

Backend portable_backend() {
  const auto plans = [](const solgemm_args& args) {
    return gpu_plans(args, internal::Kernel::kPortable);
  };
  const auto run = [](solgemm_args args) {
    if (args.plan == nullptr) args.plan = "portable";
    gemm(args);
  };
  return {.name = "portable", .memory = Memory(SOLGEMM_CUDA), .plans = plans, .run = run};
}

std::string why_no_gpu() {
#ifdef SOLGEMM_WITH_CUDA
  int devices = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  return error == cudaSuccess ? "" : std::string("no GPU: ") + cudaGetErrorString(error);
#else
  return "built without CUDA";
#endif
}

bool has_gpu_or_ends_test() {
  const std::string why = why_no_gpu();
  if (!why.empty()) end_test(why);
  return why.empty();
}

}  // namespace solgemm::test
