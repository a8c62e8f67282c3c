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

TEST_P(Sanitize, WideGatedTiles) {
  EXPECT_TRUE(
      is_right(backend(),
               {.m = 512, .n = 4800, .k = 264, .epilogue = SOLGEMM_SWIGLU, .outer_guards = false}));
}

TEST_P(Sanitize, RowsThatEndInsideACopy) {
  for (const Layout layout : {Layout{.padding = 5}, Layout{.offset = 1}}) {
    EXPECT_TRUE(is_right(
        backend(), {.m = 9, .n = 70, .k = 131, .a = layout, .b = layout, .outer_guards = false}));
  }
}

// Making these operands also runs the kernels that pack.
TEST_P(Sanitize, PackedUnderEveryPlan) {
  for (const int64_t m : {7, 137}) {
    EXPECT_TRUE(is_right_under_every_plan(
        backend(), packed({.m = m, .n = 267, .k = 1096, .outer_guards = false})));
  }
}

TEST_P(Sanitize, PackedInEveryEpilogue) {
  for (const int64_t n : {136, 139}) {
    for (const Case& spec :
         packed(variants_of({.m = 9, .n = n, .k = 136, .outer_guards = false}))) {
      EXPECT_TRUE(is_right(backend(), spec));
    }
  }
}

// The pool ends the buffer, whether it is empty or full.
TEST_P(Sanitize, PackedWithNoExceptionsOrAllAndUnpacked) {
  for (const float share : {0.0F, 1.0F}) {
    Operands operands(
        backend().memory,
        packed(
            {.m = 9, .n = 75, .k = 200, .exceptions = {share, share, 1}, .outer_guards = false}));
    const solgemm_dense weights = dense_view(operands.b);
    backend().memory.fill_with_nan(operands.b.data(), operands.b.extent());
    ASSERT_EQ(solgemm_unpack(&operands.packed.front().view, &weights), SOLGEMM_OK);
    EXPECT_TRUE(is_right(backend(), operands));  // which also finds b as it was
  }
}

SOLGEMM_TEST_ON_GPU(Sanitize);

}  // namespace
}  // namespace solgemm::test
