#include "cases/selection.h"

#include <gtest/gtest.h>

#include <stdexcept>

#include "cases/operands.h"
#include "cases/reference_source.h"

namespace solgemm::cli {
namespace {

std::vector<int64_t> rows_of(std::string_view list) { return distinct_rows(parse_rows(list)); }

TEST(Rows, TakeListsRangesAndSteps) {
  using Rows = std::vector<int64_t>;
  EXPECT_EQ(rows_of("64, 1"), (Rows{64, 1}));
  EXPECT_EQ(rows_of("1-3,2,010"), (Rows{1, 2, 3, 10}));
  EXPECT_EQ(rows_of("8-30:8"), (Rows{8, 16, 24}));
  EXPECT_EQ(rows_of("2147483646-2147483647:2147483647"), (Rows{2147483646}));
}

TEST(Rows, RefuseAnythingElse) {
  for (const char* list : {"", "0", "-1", "1,", "1,,2", "x", "1.5", "3-1", "1-", "1-2-3", "1:2",
                           "1-9:0", "2147483648", "1-2147483647", "1-65537"}) {
    EXPECT_THROW(rows_of(list), std::runtime_error) << list;
  }
}

TEST(Suites, HaveTheirStatedSizes) {
  const std::vector<Case> official = select_cases({});
  EXPECT_EQ(official.size(), 43);
  EXPECT_EQ(official.back(), (Case{.m = 8192, .n = 28672, .k = 4096}));
  EXPECT_EQ(cpu_subset(official).size(), 6);

  Selection models;
  models.suite = Suite::kModels;
  models.kind.dtype = SOLGEMM_BF16;
  EXPECT_EQ(select_cases(models).size(), 13 * 7);
  EXPECT_EQ(select_cases(models)[7], (Case{.m = 1, .n = 4096, .k = 4096, .dtype = SOLGEMM_BF16}));
  models.suite = Suite::kLlama8b;
  EXPECT_EQ(select_cases(models).size(), 4 * 7);
}

TEST(Capacity, HoldsTheLargestOfEachOperand) {
  const std::vector<Case> cases{
      {.m = 100, .n = 3, .k = 2, .epilogue = SOLGEMM_SWIGLU, .f32_output = true},
      {.m = 1, .n = 20, .k = 30, .with_bias = true}};
  const Capacity capacity = capacity_for(cases);
  EXPECT_EQ(capacity.tokens, 200);
  EXPECT_EQ(capacity.weights, 600);
  EXPECT_EQ(capacity.bias, 20);
  EXPECT_EQ(capacity.output_bytes, 1200);
}

TEST(ReferenceSource, MayBeSpeltInSeveralWays) {
  for (const char* python :
       {"import torch\n\ndef run(A, B):\n    C = torch.matmul(A, B.T)\n    return C",
        "@torch.no_grad()\ndef run(A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:\n"
        "    \"\"\"A layer (no bias): #1.\"\"\"\n    return A @ B.t()  # fp32 sums\n",
        "def run(\n    B,\n    A,\n):\n    return F.linear(A, B)"}) {
    EXPECT_TRUE(is_plain_product(python, "A", "B")) << python;
    EXPECT_FALSE(is_plain_product(python, "B", "A")) << python;
  }
}

TEST(ReferenceSource, MayDoNothingElse) {
  for (const char* body : {"return A @ B", "return 2 * A @ B.T", "return torch.relu(A @ B.T)",
                           "C = A @ B.T\n  return C + 1", "C = A @ B.T\n  return A",
                           "A = A.abs()\n  return A @ B.T", "# return A @ B.T\n  return A", ""}) {
    EXPECT_FALSE(is_plain_product(std::string("def run(A, B):\n  ") + body, "A", "B")) << body;
  }
  EXPECT_FALSE(is_plain_product("", "A", "B"));
}

}  // namespace
}  // namespace solgemm::cli
