// Mixture-of-experts layers, on the emulator.
#include "emulator/fixture.h"
#include "experts/checks.h"

namespace solgemm::test {
namespace {

using emulator::controls;
using EmulatedExperts = EmulatorTest;

void expect_random_cases_right(uint64_t first, uint64_t count) {
  for (uint64_t seed = first; seed < first + count; ++seed) {
    ExpertsCase spec = random_experts_case(seed, 8'000'000);
    spec.tokens = std::min(spec.tokens, 1 + (600 / spec.top_k));  // each has threads of its own
    ASSERT_TRUE(is_right_in_every_way(gpu_backend(), spec));
  }
}

TEST_F(EmulatedExperts, RandomCasesOnHopper) {
  expect_random_cases_right(0, 80);
  EXPECT_GT(usage().wgmmas_from_shared, 0);
  EXPECT_GT(usage().wgmmas_from_registers, 0);
}

TEST_F(EmulatedExperts, RandomCasesOnAmpereAndBlackwell) {
  controls.card = emulator::kSmallAmpere;
  expect_random_cases_right(100, 40);
  controls.card = emulator::kB200;
  expect_random_cases_right(200, 3);
  EXPECT_GT(usage().mmas, 0);
  EXPECT_EQ(usage().wgmmas_from_shared + usage().wgmmas_from_registers, 0);
}

TEST_F(EmulatedExperts, EveryWidthOfAWideTile) {
  for (int64_t tokens = 20; tokens < 290; tokens += 32) {
    const ExpertsCase spec{.tokens = tokens,
                           .top_k = 1,
                           .experts = 1,
                           .hidden = 136,
                           .intermediate = 72,
                           .keeps_preactivations = true};
    EXPECT_TRUE(is_right_in_every_way(gpu_backend(), tokens % 64 == 20 ? spec : packed(spec)));
  }
}

TEST_F(EmulatedExperts, AreBatchInvariant) {
  const ExpertsCase spec{
      .tokens = 140, .hidden = 200, .intermediate = 72, .routes = Routes::kSkewed};
  EXPECT_TRUE(is_batch_invariant(gpu_backend(), packed(spec), {1, 9, 40}));
}

TEST_F(EmulatedExperts, WaitForTheKernelThatWritesTheirInputs) {
  ExpertsOperands operands(gpu_backend().memory, {.tokens = 9, .hidden = 72, .intermediate = 24});
  const auto inputs = {&operands.x, &operands.ids, &operands.weights, &operands.gate_up.matrix};
  for (const GuardedMatrix* input : inputs)
    input->memory().fill_with_nan(input->data(), input->extent());
  controls.previous_kernel = [&] {
    for (const GuardedMatrix* input : inputs) input->upload();
    operands.reset_outputs();
  };
  EXPECT_TRUE(is_right(gpu_backend(), operands));
}

}  // namespace
}  // namespace solgemm::test
