// The library's own calls and plans, on the emulator.
#include "emulator/fixture.h"

namespace solgemm::test {
namespace {

using emulator::controls;

// Every ring wraps, a CTA takes several tiles, and the last are ragged on all sides. Rows of C are
// stored in whole vectors only where n is a multiple of 8.
constexpr Case kFewTokens{.m = 7, .n = 1043, .k = 648};
constexpr Case kSomeTokens{.m = 77, .n = 536, .k = 456};
constexpr Case kManyTokens{.m = 395, .n = 328, .k = 328};
constexpr Case kNarrowLayer{.m = 29, .n = 107, .k = 1096};

void expect_right(const Backend& backend, const std::vector<Case>& specs) {
  for (const Case& spec : specs) EXPECT_TRUE(has_the_plain_bits_under_every_plan(backend, spec));
}

// Rows from anywhere in A have the bits that they have in the whole, under each plan.
void expect_invariant(const Backend& backend, const Case& spec) {
  EXPECT_TRUE(is_batch_invariant(backend, spec, {1, 9, 40, spec.m - 1}));
}

using EmulatedHopper = EmulatorTest;

TEST_F(EmulatedHopper, DenseUnderEveryPlan) {
  expect_right(gpu_backend(), {kFewTokens, kSomeTokens, kManyTokens});
  EXPECT_GT(usage().wgmmas_from_shared, 0);
  EXPECT_GT(usage().multicasts, 0);
  EXPECT_EQ(usage().mmas, 0);
}

TEST_F(EmulatedHopper, PackedHasTheDenseBitsUnderEveryPlan) {
  expect_right(gpu_backend(), {packed(kFewTokens), packed(kSomeTokens), packed(kManyTokens)});
  EXPECT_GT(usage().wgmmas_from_registers, 0);
  EXPECT_EQ(usage().mmas, 0);
}

TEST_F(EmulatedHopper, EveryTypeAndEpilogue) {
  for (const Case& spec : {Case{.m = 19, .n = 267, .k = 200}, {.m = 261, .n = 264, .k = 264}}) {
    expect_right(sampled(3, gpu_backend()), variants_of(spec));
    expect_right(sampled(3, gpu_backend()), packed(variants_of(spec)));
  }
  EXPECT_EQ(usage().mmas, 0);
}

TEST_F(EmulatedHopper, PackedWithNoExceptionsOrAll) {
  for (const float share : {0.0F, 1.0F}) {
    Case spec = packed({.m = 9, .n = 531, .k = 392});
    spec.exceptions = {share, share, 1};
    expect_right(sampled(3, gpu_backend()), {spec});
  }
}

// K spans several windows of bitmaps, and no part of it starts a stretch but the first.
TEST_F(EmulatedHopper, PackedWithALongK) {
  expect_right(sampled(6, gpu_backend()), {packed({.m = 5, .n = 664, .k = 2376})});
  controls.card = emulator::kH100;
  expect_right(sampled(3, only("split", gpu_backend())), {packed({.m = 5, .n = 72, .k = 2440})});
}

TEST_F(EmulatedHopper, SplitsKAcrossACluster) {
  controls.card = emulator::kH100;
  const Backend backend = sampled(3, only("split", gpu_backend()));
  expect_right(backend, variants_of(kNarrowLayer));
  expect_right(backend, packed(variants_of(kNarrowLayer)));
  EXPECT_GT(usage().remote_stores, 0);
}

TEST_F(EmulatedHopper, TakesTheSplitsOfKInTurn) {
  const Case spec = kNarrowLayer.with_rows(300);
  expect_right(sampled(8, gpu_backend()), {spec, packed(spec)});
}

TEST_F(EmulatedHopper, IsBatchInvariant) {
  const Case spec{.m = 270, .n = 264, .k = 264, .epilogue = SOLGEMM_SWIGLU, .f32_output = true};
  expect_invariant(sampled(4, gpu_backend()), spec);
  expect_invariant(sampled(4, gpu_backend()), packed(spec));
  controls.card = emulator::kH100;
  expect_invariant(sampled(4, gpu_backend()), {.m = 70, .n = 56, .k = 1096, .f32_output = true});
}

TEST_F(EmulatedHopper, WaitsForTheKernelThatItOverlaps) {
  for (Case spec : {kSomeTokens, packed(kSomeTokens), kNarrowLayer, packed(kNarrowLayer)}) {
    controls.card = spec.k == kNarrowLayer.k ? emulator::kH100 : emulator::kSmallHopper;
    spec.with_bias = true;
    spec.flags = SOLGEMM_CONSTANT_WEIGHTS;
    Operands operands(gpu_backend().memory, spec);
    EXPECT_TRUE(is_right_under_every_plan(sampled(3, after_a_slow_kernel(operands)), operands));
  }
}

TEST_F(EmulatedHopper, RunsRandomCases) {
  EXPECT_TRUE(random_cases_are_right(gpu_backend(), 0, 100));
  EXPECT_TRUE(random_cases_are_right(gpu_backend(), 0, 50, random_packed_case));
}

class EmulatedPortable : public EmulatorTest {
 protected:
  void SetUp() override { controls = {.card = emulator::kSmallAmpere}; }
};

TEST_F(EmulatedPortable, DenseAndPackedUnderEveryPlan) {
  for (const Case& spec : {kFewTokens, Case{.m = 150, .n = 267, .k = 328}}) {
    expect_right(gpu_backend(), {spec, packed(spec)});
  }
  EXPECT_GT(usage().mmas, 0);
  EXPECT_EQ(usage().wgmmas_from_shared + usage().wgmmas_from_registers, 0);
}

TEST_F(EmulatedPortable, EveryTypeAndEpilogue) {
  const std::vector<Case> specs = variants_of({.m = 37, .n = 139, .k = 200});
  expect_right(sampled(3, gpu_backend()), specs);
  expect_right(sampled(3, gpu_backend()), packed(specs));
}

TEST_F(EmulatedPortable, UnalignedRows) {
  for (const Layout layout : {Layout{.padding = 1}, {.padding = 5, .offset = 3}, {.offset = 4}}) {
    const Case spec{.m = 37, .n = 139, .k = 263, .a = layout, .b = layout, .c = layout};
    expect_right(sampled(4, gpu_backend()), {spec, packed(spec)});
  }
}

TEST_F(EmulatedPortable, IsBatchInvariant) {
  const Case spec{.m = 140, .n = 136, .k = 264, .epilogue = SOLGEMM_SWIGLU, .f32_output = true};
  expect_invariant(sampled(3, gpu_backend()), spec);
  expect_invariant(sampled(3, gpu_backend()), packed(spec));
}

// On Hopper it serves unaligned calls, so it must split K as the tuned kernel does.
TEST_F(EmulatedPortable, HasTheBitsOfHoppersKernel) {
  controls.card = emulator::kSmallHopper;
  for (Case spec : {kNarrowLayer, packed(kNarrowLayer), kFewTokens}) {
    spec.f32_output = true;
    Operands operands(gpu_backend().memory, spec);
    ASSERT_TRUE(is_right(gpu_backend(), operands));
    const std::vector<uint16_t> tuned = operands.c.elements();
    ASSERT_TRUE(is_right(portable_backend(), operands));
    EXPECT_TRUE(operands.c.elements() == tuned) << spec;
  }
}

}  // namespace
}  // namespace solgemm::test
