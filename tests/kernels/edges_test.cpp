// Where a matrix ends inside a tile, a group of weight rows, a box or a vector of C.
#include "support/checks.h"

namespace solgemm::test {
namespace {

using Edges = BackendTest;

// The narrowest have no whole group. The widest end in a tile that has moved back.
TEST_P(Edges, WeightsThatEndInsideAGroup) {
  for (const int64_t n : {3, 13, 61, 1029, 3420}) {
    for (const int64_t k : {128, 136}) {
      for (const solgemm_epilogue epilogue : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
        EXPECT_TRUE(is_right_under_every_plan(
            backend(), {.m = n % 2 == 0 ? 530 : 5, .n = n, .k = k, .epilogue = epilogue}));
      }
    }
  }
}

// NaN follows each row. K leaves a run of any length with no whole box, with some, and with all.
TEST_P(Edges, RowsThatEndInsideABox) {
  for (const int64_t k : {72, 504, 520, 1000, 1096}) {
    for (const auto& [m, n] : {std::pair{5, 1029}, {70, 2048}, {300, 700}}) {
      for (const solgemm_epilogue epilogue : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
        EXPECT_TRUE(is_right_under_every_plan(
            backend(), {.m = m, .n = n, .k = k, .epilogue = epilogue, .b = {.padding = 64}}));
      }
    }
  }
}

TEST_P(Edges, RowsOfCOnEveryAlignment) {
  for (const int64_t n : {257, 258, 260, 264}) {
    for (const Layout c : {Layout{}, Layout{.padding = 2}, Layout{.padding = 4}, {.offset = 4}}) {
      for (const solgemm_epilogue epilogue : {SOLGEMM_LINEAR, SOLGEMM_SWIGLU}) {
        EXPECT_TRUE(is_right_under_every_plan(
            backend(), {.m = 150, .n = n, .k = 64, .epilogue = epilogue, .c = c}));
      }
    }
  }
}

SOLGEMM_TEST_ON_GPU(Edges);

}  // namespace
}  // namespace solgemm::test
