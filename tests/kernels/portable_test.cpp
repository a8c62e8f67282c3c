#include <algorithm>
#include <string>
#include <vector>

#include "kernels/cuda_check.h"
#include "plan/portable/plan.h"
#include "support/checks.h"
#include "support/plan_backend.h"

namespace solgemm::test {
namespace {

using internal::Gpu;
using internal::Kernel;
using internal::Plan;

// One CTA takes every tile, so its ring runs on from each into the next.
Backend on_one_sm() {
  return backend_of(
      [](const internal::Shape& shape) {
        Gpu gpu = internal::current_gpu();
        gpu.sm_count = 1;
        return candidate_plans(shape, gpu, Kernel::kPortable);
      },
      [](const internal::Problem& problem, const Plan& plan) {
        launch(problem, plan, internal::current_gpu());
      });
}

using Portable = BackendTest;

TEST_P(Portable, OneCtaTakesEveryTile) {
  for (const int64_t k : {64, 1029, 1096}) {
    for (const Case& spec : {Case{.m = 140, .n = 700, .k = k},
                             Case{.m = 140, .n = 203, .k = k, .epilogue = SOLGEMM_SWIGLU}}) {
      EXPECT_TRUE(is_right_under_every_plan(on_one_sm(), spec));
      EXPECT_TRUE(is_right_under_every_plan(on_one_sm(), packed(spec)));
    }
  }
}

// The second layer is narrow enough for its K to be in parts.
TEST_P(Portable, EveryPlanHasTheBestKernelsBits) {
  for (const Case& dense : {Case{.m = 150, .n = 4104, .k = 1096, .dtype = SOLGEMM_BF16},
                            Case{.m = 150, .n = 136, .k = 4168, .dtype = SOLGEMM_BF16}}) {
    for (Case spec : {dense, packed(dense)}) {
      spec.f32_output = true;
      Operands operands(backend().memory, spec);
      ASSERT_TRUE(is_right(gpu_backend(), operands));
      const std::vector<uint16_t> best = operands.c.elements();
      for (const std::string& plan : backend().plans(operands.args())) {
        EXPECT_TRUE(is_right(backend(), operands, plan));
        EXPECT_TRUE(operands.c.elements() == best) << plan << " in " << spec;
      }
    }
  }
}

// Each matrix ends its allocation. Rows of under a chunk put several at each end of it.
TEST_P(Portable, SanitizeRowsAtEveryShift) {
  for (const int64_t k : {3, 260, 263}) {
    for (const int64_t offset : {0, 1, 4, 7}) {
      const Layout layout{.offset = offset};
      EXPECT_TRUE(is_right_under_every_plan(
          backend(), {.m = 19, .n = 41, .k = k, .a = layout, .b = layout, .outer_guards = false}));
    }
  }
}

SOLGEMM_TEST_ON(Portable, portable_backend());

TEST(CudaError, PtxThatIsNewerThanTheDriverNamesBothCures) {
  try {
    internal::check_cuda(cudaErrorUnsupportedPtxVersion, "loading");
    FAIL() << "no failure";
  } catch (const internal::Failure& failure) {
    EXPECT_EQ(failure.status(), SOLGEMM_UNSUPPORTED);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "Update the driver", failure.what());
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "SOLGEMM_GPU_ARCHS", failure.what());
  }
}

}  // namespace
}  // namespace solgemm::test
