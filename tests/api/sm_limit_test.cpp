#include "sm_limit.h"

#include <array>
#include <cstdlib>
#include <iostream>

#include "cuda_backend.h"
#include "plan/planner.h"
#include "plan/validate.h"
#include "solgemm/solgemm.hpp"
#include "support/checks.h"

#ifdef SOLGEMM_WITH_CUDA
#include "support/device.h"
#endif

namespace solgemm::test {
namespace {

using internal::Gpu;
using internal::kNoSmLimit;
using internal::Plan;
using internal::Shape;

constexpr std::array kLimits = {1, 2, 7, 64, 124};

Gpu known(const char* name) { return internal::known_gpu(name).value_or(Gpu{}); }

// The variable is read once, so each value needs a process of its own.
template <typename Text>
void expect_with_variable(const char* value, const Text& text, const std::string& pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // starts the program afresh
  const auto report = [&] {
    setenv("SOLGEMM_SM_LIMIT", value, 1);
    std::cerr << text();
    std::_Exit(0);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(0), pattern);
}

TEST(SmLimitVariable, TakesANumberAsPeopleTypeIt) {
  for (const char* typed : {"124", " 124", "124 \r\n", "0124"}) {
    EXPECT_EQ(internal::parse_sm_limit(typed), 124) << typed;
  }
  for (const char* typed : {"", " \t", "0", " 00 ", "99999999999999999999999"}) {
    EXPECT_EQ(internal::parse_sm_limit(typed), kNoSmLimit) << typed;
  }
  for (const char* typed : {"-8", "12 4", "1e2", "0x10", "90%", "0.5", "all"}) {
    EXPECT_THROW(internal::parse_sm_limit(typed), internal::Failure) << typed;
  }
}

TEST(SmLimitVariable, YieldsToTheArgumentAndAddsNoSms) {
  const auto counts = [] {
    std::string text;
    for (const int64_t argument : {int64_t{0}, int64_t{7}, int64_t{124}, kNoSmLimit}) {
      text += std::to_string(with_sm_limit(known("h100"), argument).sm_count) + " ";
    }
    return text;
  };
  expect_with_variable("64", counts, "64 7 124 132 ");
  expect_with_variable("500", counts, "132 7 124 132 ");
}

TEST(SmLimitVariable, ABadValueIsNamedAndNothingIsWritten) {
  const auto refusal = []() -> std::string {
    const Operands operands(Memory(SOLGEMM_CPU), {.m = 3, .n = 5, .k = 8});
    const solgemm_args args = operands.args();
    const bool refused = solgemm_gemm(&args) == SOLGEMM_INVALID_ARGUMENT && operands.c.unchanged();
    return refused ? solgemm_last_error() : "it ran";
  };
  expect_with_variable("half", refusal, "SOLGEMM_SM_LIMIT is 'half'; expected a number of SMs");
}

std::vector<Shape> shapes_to_plan() {
  std::vector<Shape> shapes;
  for (const auto& [n, k] : {std::pair{28672, 4096}, {4999, 1000}, {256, 7168}, {128, 2048}}) {
    for (const int64_t m : {1, 16, 200, 972, 8192}) {
      for (const solgemm_epilogue gate : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
        const Shape shape{
            .m = m, .n = n, .k = k, .dtype = SOLGEMM_BF16, .epilogue = {.gate = gate}};
        shapes.push_back(shape);
        shapes.emplace_back(shape).format = internal::WeightFormat::kPacked;
      }
    }
  }
  return shapes;
}

void expect_plans_under_every_limit(const Gpu& card) {
  for (const Shape& shape : shapes_to_plan()) {
    const internal::Kernel kernel = best_kernel(shape, card);
    for (int limit = 1; limit <= card.sm_count + 1; ++limit) {
      SCOPED_TRACE(testing::Message() << shape.m << " x " << shape.n << " x " << shape.k
                                      << ", gate " << shape.epilogue.gate << ", limit " << limit);
      const Gpu gpu = with_sm_limit(card, limit);
      ASSERT_EQ(best_kernel(shape, gpu), kernel);
      const std::vector<Plan> plans = candidate_plans(shape, gpu, kernel);
      ASSERT_FALSE(plans.empty());
      ASSERT_TRUE(plans.front() == choose_plan(shape, gpu, kernel));
      if (kernel == internal::Kernel::kPortable) continue;
      for (const Plan& plan : plans) {
        ASSERT_STREQ(broken_rule(plan, shape, gpu), nullptr) << plan_name(plan);
        ASSERT_LE(plan.schedule.ctas, std::min(limit, card.sm_count)) << plan_name(plan);
      }
    }
  }
}

TEST(SmLimitPlans, OnHopper) { expect_plans_under_every_limit(known("h100")); }
TEST(SmLimitPlans, OnBlackwell) { expect_plans_under_every_limit(known("b200")); }

class SmLimit : public BackendTest {
 protected:
  static void expect_the_same_bits(Case spec) {
    if (!backend().on_gpu()) spec.m = std::min<int64_t>(spec.m, 3);
    Operands operands(backend().memory, spec);
    ASSERT_TRUE(is_right(backend(), operands));
    const std::vector<uint16_t> expected = operands.c.image();
    for (const int limit : kLimits) {
      solgemm_args args = operands.args();
      args.sm_limit = limit;
      operands.reset_outputs();
      backend().run(args);
      operands.c.download();
      EXPECT_TRUE(operands.c.image() == expected) << spec << " under a limit of " << limit;
    }
  }

  static void expect_the_same_bits(int64_t n, int64_t k) {
    for (const int64_t m : {1, 72, 600}) {
      const Case linear{.m = m, .n = n, .k = k, .with_bias = true};
      const Case gated{.m = m, .n = n / 2, .k = k, .epilogue = SOLGEMM_SWIGLU};
      for (const Case& spec : {linear, gated, packed(linear), packed(gated)}) {
        expect_the_same_bits(spec);
      }
    }
  }
};

TEST_P(SmLimit, KeepsTheBitsOfAWideLayer) { expect_the_same_bits(9008, 256); }
TEST_P(SmLimit, KeepsTheBitsOfANarrowLayer) { expect_the_same_bits(256, 7168); }
TEST_P(SmLimit, KeepsTheBitsOfANarrowerLayer) { expect_the_same_bits(128, 2048); }

SOLGEMM_TEST_ON_ALL(SmLimit);

#ifdef SOLGEMM_WITH_CUDA

// Of the kernel that the call really launches.
int launched_ctas(solgemm_args args) {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const std::shared_ptr<CUstream_st> stream_owner(stream, cudaStreamDestroy);
  args.stream = stream;
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_OK) << solgemm_last_error();
  cudaGraph_t graph = nullptr;
  require(cudaStreamEndCapture(stream, &graph));
  const std::shared_ptr<CUgraph_st> graph_owner(graph, cudaGraphDestroy);
  cudaGraphNode_t node = nullptr;
  size_t count = 1;
  require(cudaGraphGetNodes(graph, &node, &count));
  cudaKernelNodeParams kernel{};
  require(cudaGraphKernelNodeGetParams(node, &kernel));
  return static_cast<int>(kernel.gridDim.x * kernel.gridDim.y * kernel.gridDim.z);
}

constexpr Case kWideLayer{.m = 600, .n = 28672, .k = 128};

TEST(SmLimitOnGpu, TheGridAndThePlansNameFollowIt) {
  SOLGEMM_NEED_GPU();
  constexpr Case kNarrowLayer{.m = 16, .n = 256, .k = 7168};
  for (const Case& spec : {kWideLayer, packed(kWideLayer), kNarrowLayer, packed(kNarrowLayer)}) {
    const Operands operands(Memory(SOLGEMM_CUDA), spec);
    solgemm_args args = operands.args();
    const Shape shape = internal::checked_problem(args).shape;
    for (const int limit : kLimits) {
      args.sm_limit = limit;
      const Gpu gpu = with_sm_limit(internal::current_gpu(kNoSmLimit), limit);
      const Plan plan = choose_plan(shape, gpu, best_kernel(shape, gpu));
      EXPECT_EQ(plan_name(args), plan_name(plan)) << spec;
      if (plan.kernel == internal::Kernel::kPortable) continue;
      EXPECT_LE(launched_ctas(args), limit) << spec;
    }
  }
}

TEST(SmLimitOnGpu, TheGridFollowsTheVariableUnlessTheCallHasALimit) {
  SOLGEMM_NEED_GPU();
  if (internal::current_gpu(kNoSmLimit).tuned_kernel == internal::Kernel::kPortable) {
    GTEST_SKIP() << "needs a tuned kernel";
  }
  const auto grids = [] {
    const Operands operands(Memory(SOLGEMM_CUDA), kWideLayer);
    solgemm_args args = operands.args();
    const std::string by_variable = std::to_string(launched_ctas(args));
    args.sm_limit = 64;
    return "grids of " + by_variable + " and " + std::to_string(launched_ctas(args)) + " CTAs";
  };
  expect_with_variable("7", grids, "grids of [1-7] and [1-6][0-9] CTAs");
}

#endif

}  // namespace
}  // namespace solgemm::test
