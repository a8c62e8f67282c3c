// The emulated tests can fail: each step that a kernel needs is left out in turn, and must be
// missed.
#include <algorithm>
#include <exception>
#include <string>

#include "emulator/fixture.h"

namespace solgemm::test {
namespace {

using emulator::controls;
using emulator::Omission;
using emulator::Step;

constexpr Case kDense{.m = 140, .n = 776, .k = 1352};
constexpr Case kSplit{.m = 29, .n = 107, .k = 1096};

// In Hopper's kernels the first warpgroup loads, and in the portable one the first four warps.
constexpr int kLoadingWarps = 4;
constexpr int kLastLoadingWarp = kLoadingWarps - 1;

constexpr const char* kWrongValues = "are wrong";
constexpr const char* kAnyFault = "the GPU faults";

class EmulatorCatches : public EmulatorTest {
 protected:
  // The same call must first pass with nothing left out.
  static void expect_caught(const Backend& backend, Operands& operands, const Omission& omission,
                            const std::vector<std::string>& signs) {
    const std::string plan = backend.plans(operands.args()).at(0);
    ASSERT_TRUE(is_right(backend, operands, plan));
    controls.omission = omission;
    std::string complaint;
    try {
      const testing::AssertionResult result = is_right(backend, operands, plan);
      complaint = result ? "nothing" : result.message();
    } catch (const std::exception& fault) {
      complaint = fault.what();
    }
    controls.omission = {};
    const auto shows = [&](const std::string& sign) {
      return complaint.find(sign) != std::string::npos;
    };
    EXPECT_TRUE(std::ranges::any_of(signs, shows))
        << operands.spec() << " under " << plan << ": " << complaint;
  }

  static void expect_caught(const Backend& backend, const std::vector<Case>& specs,
                            const Omission& omission,
                            const std::vector<std::string>& signs = {kWrongValues, kAnyFault}) {
    for (const Case& spec : specs) {
      Operands operands(backend.memory, spec);
      expect_caught(backend, operands, omission, signs);
    }
  }

  static void expect_caught_in_both_kernels(const Omission& omission) {
    expect_caught(gpu_backend(), {kDense, packed(kDense)}, omission);
    expect_caught(portable_backend(), {kDense.with_rows(9), packed(kDense.with_rows(9))}, omission);
  }

  static Backend in_pairs() { return only("-c2", gpu_backend()); }
};

TEST_F(EmulatorCatches, AConsumerThatDoesNotWaitForAFullStage) {
  expect_caught_in_both_kernels({Step::kBarrierWait, kLoadingWarps});
}

TEST_F(EmulatorCatches, AProducerThatDoesNotWaitForAnEmptyStage) {
  expect_caught_in_both_kernels({Step::kBarrierWait, 0, kLoadingWarps});
}

TEST_F(EmulatorCatches, AMissingWgmmaWait) {
  expect_caught(gpu_backend(), {kDense, packed(kDense), kSplit}, {Step::kWgmmaWait});
}

TEST_F(EmulatorCatches, AMissingWgmmaFence) {
  expect_caught(gpu_backend(), {kDense, packed(kDense)}, {Step::kWgmmaFence}, {"no fence"});
}

TEST_F(EmulatorCatches, AMissingWaitForCpAsync) {
  const Case spec = kDense.with_rows(9);
  expect_caught(gpu_backend(), {packed(spec)}, {Step::kCopyWait, kLastLoadingWarp}, {kWrongValues});
  expect_caught(portable_backend(), {spec}, {Step::kCopyWait}, {kWrongValues});
  expect_caught(portable_backend(), {packed(spec)}, {Step::kCopyWait, kLastLoadingWarp},
                {kWrongValues});
}

TEST_F(EmulatorCatches, AMissingNamedBarrier) {
  expect_caught(gpu_backend(), {kDense, packed(kDense)}, {Step::kNamedBarrier}, {kWrongValues});
  expect_caught(portable_backend(), {kDense}, {Step::kNamedBarrier}, {"not yet set up"});
}

TEST_F(EmulatorCatches, AMissingSyncOfAWarp) {
  const Operands operands(gpu_backend().memory, packed({.n = 64, .k = 32}));
  const auto packed_bytes = [&] { return PackedMatrix(operands.b, true).buffer.elements(); };
  const std::vector<uint16_t> right = packed_bytes();
  ASSERT_EQ(packed_bytes(), right);
  controls.omission = {Step::kWarpSync};
  EXPECT_NE(packed_bytes(), right);
}

TEST_F(EmulatorCatches, AMissingWaitForTheCluster) {
  expect_caught(in_pairs(), {kDense, packed(kDense)}, {Step::kClusterWait}, {"not yet set up"});
}

TEST_F(EmulatorCatches, ACopyThatIsNotMulticast) {
  expect_caught(in_pairs(), {kDense, packed(kDense)}, {Step::kMulticast}, {"wait for each other"});
}

TEST_F(EmulatorCatches, AnExchangeThatIsNotAwaited) {
  controls.card = emulator::kH100;
  expect_caught(only("split", gpu_backend()), {kSplit, packed(kSplit)}, {Step::kExchangeWait});
}

TEST_F(EmulatorCatches, AMissingWaitForThePreviousKernel) {
  for (Case spec : {kDense, packed(kDense)}) {
    spec.flags = SOLGEMM_CONSTANT_WEIGHTS;
    Operands operands(gpu_backend().memory, spec);
    expect_caught(after_a_slow_kernel(operands), operands,
                  {Step::kPreviousKernelWait, 0, kLoadingWarps}, {kWrongValues});
  }
}

}  // namespace
}  // namespace solgemm::test
