#include <array>

#include "experts/checks.h"

namespace solgemm::test {
namespace {

using ExpertsLayer = BackendTest;

TEST_P(ExpertsLayer, RandomCases) {
  const uint64_t first = backend().name == "portable" ? 1'000'000 : 0;
  const uint64_t count = backend().name == "gpu" ? 250 : 100;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    ASSERT_TRUE(is_right_in_every_way(
        backend(), random_experts_case(seed, backend().on_gpu() ? 500'000'000 : 50'000'000)));
  }
}

TEST_P(ExpertsLayer, HasNoTokensOrNoSlotsOrNoneThatAreUsed) {
  constexpr ExpertsCase kSmall{.tokens = 5, .hidden = 24, .intermediate = 16};
  std::array<ExpertsCase, 3> specs{kSmall, kSmall, kSmall};
  specs[0].tokens = 0;
  specs[1].top_k = 0;
  specs[2].unused_percent = 100;
  for (const ExpertsCase& spec : specs) {
    EXPECT_TRUE(is_right_in_every_way(backend(), spec));
    EXPECT_TRUE(is_right_in_every_way(backend(), packed(spec)));
  }
}

TEST_P(ExpertsLayer, TakesMoreSlotsThanAWarpHasLanes) {
  EXPECT_TRUE(is_right_in_every_way(
      backend(), {.tokens = 7, .top_k = 70, .experts = 9, .hidden = 72, .intermediate = 40}));
}

// Several CTAs sort, an expert fills several bands, and one SM needs several launches.
TEST_P(ExpertsLayer, TakesManySlots) {
  for (const Routes routes : {Routes::kSkewed, Routes::kAllToOneExpert}) {
    const ExpertsCase spec{.tokens = 17000,
                           .top_k = 8,
                           .experts = 200,
                           .hidden = 24,
                           .intermediate = 16,
                           .routes = routes,
                           .unused_percent = 3,
                           .keeps_preactivations = routes == Routes::kSkewed};
    EXPECT_TRUE(is_right_in_every_way(backend(), packed(spec)));
  }
}

TEST_P(ExpertsLayer, IsBatchInvariant) {
  const int64_t side = backend().on_gpu() ? 776 : 72;
  for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
    const ExpertsCase spec{.tokens = 700,
                           .top_k = 4,
                           .experts = 12,
                           .hidden = side + 256,
                           .intermediate = side,
                           .dtype = dtype,
                           .routes = Routes::kSkewed};
    EXPECT_TRUE(is_batch_invariant(backend(), dtype == SOLGEMM_BF16 ? packed(spec) : spec,
                                   {1, 2, 9, 17, 33, 70, 150, 699}));
  }
}

SOLGEMM_TEST_ON_ALL(ExpertsLayer);

TEST(ExpertsCheck, FindsAMissingSlotAndAWrittenGuard) {
  ExpertsOperands operands(Memory(SOLGEMM_CPU),
                           {.tokens = 5, .top_k = 8, .hidden = 24, .intermediate = 16});
  solgemm_experts_args args = operands.args();
  --args.top_k;
  run_experts(cpu_backend(), args);
  EXPECT_FALSE(operands.check());
  ASSERT_TRUE(is_right(cpu_backend(), operands));
  operands.scratch.data()[operands.scratch.columns()] = 0;
  EXPECT_FALSE(operands.check());
}

// Small enough for compute-sanitizer, and for the emulator. The rings wrap, and every edge is
// ragged.
using SanitizeExperts = BackendTest;

TEST_P(SanitizeExperts, DenseAndPacked) {
  const ExpertsCase spec{.tokens = 150,
                         .experts = 3,
                         .hidden = 584,
                         .intermediate = 72,
                         .routes = Routes::kSkewed,
                         .unused_percent = 5,
                         .keeps_preactivations = true,
                         .outer_guards = false};
  EXPECT_TRUE(is_right_in_every_way(backend(), spec));
  EXPECT_TRUE(is_right_in_every_way(backend(), packed(spec)));
}

SOLGEMM_TEST_ON_GPU(SanitizeExperts);

}  // namespace
}  // namespace solgemm::test
