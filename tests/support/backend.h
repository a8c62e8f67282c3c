#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "solgemm/solgemm.h"
#include "support/case.h"
#include "support/memory.h"

namespace solgemm::test {

// Something that can run a call. A model of a kernel can be one, with functions of its own.
struct Backend {
  std::string name;
  Memory memory;
  // The names of the plans that can run a call with m > 0 and n > 0, the default first.
  std::function<std::vector<std::string>(const solgemm_args&)> plans;
  // Runs the plan in args.plan, or the default if that is null. Throws if the call is refused.
  std::function<void(const solgemm_args&)> run;

  [[nodiscard]] bool on_gpu() const { return memory.backend() == SOLGEMM_CUDA; }
};

inline std::ostream& operator<<(std::ostream& out, const Backend& backend) {
  return out << backend.name;
}

Backend cpu_backend();
Backend gpu_backend();  // the best kernel for each call
Backend portable_backend();

// Empty if there is a GPU. Makes no call into the library.
std::string why_no_gpu();

// Skips the running test if there is no GPU; fails it instead with SOLGEMM_REQUIRE_GPU=1.
#define SOLGEMM_NEED_GPU()                                \
  do {                                                    \
    if (!::solgemm::test::has_gpu_or_ends_test()) return; \
  } while (false)
bool has_gpu_or_ends_test();

class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (backend().on_gpu()) SOLGEMM_NEED_GPU();
  }
  static const Backend& backend() { return GetParam(); }
};

#define SOLGEMM_TEST_ON(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())
#define SOLGEMM_TEST_ON_GPU(suite) SOLGEMM_TEST_ON(suite, gpu_backend(), portable_backend())
#define SOLGEMM_TEST_ON_ALL(suite) \
  SOLGEMM_TEST_ON(suite, cpu_backend(), gpu_backend(), portable_backend())

}  // namespace solgemm::test
