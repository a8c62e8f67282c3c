#include "support/checks.h"

namespace solgemm::test {
namespace {

using Property = BackendTest;

TEST_P(Property, RandomCasesMatchTheReference) {
  const bool portable = backend().name == "portable";  // which also runs half of the GPU's cases
  const int64_t gpu_cases = portable ? 1000 : 4000;
  EXPECT_TRUE(random_cases_are_right(backend(), portable ? 1'000'000 : 0,
                                     backend().on_gpu() ? gpu_cases : 400));
}

void expect_every_combination_right(const Backend& backend, int64_t m) {
  for (const Case& spec : every_combination_of({.m = m, .n = 72, .k = 136})) {
    EXPECT_TRUE(has_the_plain_bits_under_every_plan(backend, spec));
  }
}

TEST_P(Property, EveryCombinationOnFewTokens) { expect_every_combination_right(backend(), 19); }
TEST_P(Property, EveryCombinationOnManyTokens) { expect_every_combination_right(backend(), 140); }

SOLGEMM_TEST_ON_ALL(Property);

}  // namespace
}  // namespace solgemm::test
