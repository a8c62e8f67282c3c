// Small enough for compute-sanitizer: solgemm_tests --gtest_filter='Sanitize*'
#include "support/checks.h"

namespace solgemm::test {
namespace {

using Sanitize = BackendTest;

// K is deep enough to go round a ring of stages, and every edge is ragged.
TEST_P(Sanitize, EveryPlan) {
  for (const int64_t m : {7, 137}) {
    EXPECT_TRUE(
        is_right_under_every_plan(backend(), {.m = m, .n = 264, .k = 2056, .outer_guards = false}));
  }
}

TEST_P(Sanitize, EveryTypeAndEpilogue) {
  for (const int64_t m : {9, 270}) {
    for (const Case& spec : variants_of({.m = m, .n = 139, .k = 136, .outer_guards = false})) {
      EXPECT_TRUE(is_right(backend(), spec));
    }
  }
}

TEST_P(Sanitize, MoreTilesThanSms) {
  EXPECT_TRUE(is_right(backend(), {.m = 1, .n = 40000, .k = 72, .outer_guards = false}));
}

TEST_P(Sanitize, RowsThatEndInsideACopy) {
  for (const Layout layout : {Layout{.padding = 5}, Layout{.offset = 1}}) {
    EXPECT_TRUE(is_right(
        backend(), {.m = 9, .n = 70, .k = 131, .a = layout, .b = layout, .outer_guards = false}));
  }
}

SOLGEMM_TEST_ON_GPU(Sanitize);

}  // namespace
}  // namespace solgemm::test
