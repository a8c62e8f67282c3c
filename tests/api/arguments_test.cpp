// Arguments are checked before a back end is chosen, so the CPU's stands for all.
#include <array>
#include <future>
#include <random>
#include <set>

#include "problem.h"
#include "solgemm/solgemm.hpp"
#include "support/checks.h"

namespace solgemm::test {
namespace {

class Arguments : public testing::Test {
 protected:
  template <typename Field, typename Value>
  void expect_refused(Field solgemm_args::* field, Value value, const std::string& cause) {
    solgemm_args args = operands.args();
    args.*field = value;
    EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_INVALID_ARGUMENT) << cause;
    EXPECT_EQ(std::string(solgemm_last_error()).substr(0, cause.size()), cause);
    for (const GuardedMatrix* matrix :
         {&operands.a, &operands.b, &operands.c, &operands.preactivations}) {
      EXPECT_TRUE(matrix->unchanged()) << cause;
    }
  }

  Operands operands{Memory(SOLGEMM_CPU),
                    {.m = 3,
                     .n = 5,
                     .k = 8,
                     .epilogue = SOLGEMM_SWIGLU,
                     .two_weights = true,
                     .with_bias = true,
                     .with_preactivations = true}};
};

TEST_F(Arguments, NullPointers) {
  expect_refused(&solgemm_args::a, nullptr, "a is null");
  expect_refused(&solgemm_args::b, nullptr, "b is null");
  expect_refused(&solgemm_args::c, nullptr, "c is null");
  EXPECT_EQ(solgemm_gemm(nullptr), SOLGEMM_INVALID_ARGUMENT);
  EXPECT_STREQ(solgemm_last_error(), "args is null");
}

TEST_F(Arguments, NegativeSizes) {
  expect_refused(&solgemm_args::m, -1, "m is -1, which is negative");
  expect_refused(&solgemm_args::n, -2, "n is -2, which is negative");
  expect_refused(&solgemm_args::k, INT64_MIN, "k is -9223372036854775808, which is negative");
  expect_refused(&solgemm_args::sm_limit, -8, "sm_limit is -8, which is negative");
  expect_refused(&solgemm_args::lda, -8, "lda is -8, which is negative");
}

TEST_F(Arguments, SizesThatOverflow) {
  expect_refused(&solgemm_args::m, INT64_MAX, "m is 9223372036854775807, which is too large");
  expect_refused(&solgemm_args::n, INT64_MAX, "n is 9223372036854775807, which is too large");
  expect_refused(&solgemm_args::ldc, INT64_MAX, "ldc is 9223372036854775807, which is too large");
  expect_refused(&solgemm_args::m, int64_t{1} << 55, "a is too large to address");
  expect_refused(&solgemm_args::ldb, int64_t{1} << 55, "b is too large to address");
}

TEST_F(Arguments, StridesShorterThanARow) {
  expect_refused(&solgemm_args::lda, 7, "lda is 7, shorter than a row of 8");
  expect_refused(&solgemm_args::ldb, 0, "ldb is 0, shorter than a row of 8");
  expect_refused(&solgemm_args::ldb_up, 7, "ldb_up is 7, shorter than a row of 8");
  expect_refused(&solgemm_args::ldc, 4, "ldc is 4, shorter than a row of 5");
}

TEST_F(Arguments, PointersInsideAnElement) {
  const auto odd = [](const GuardedMatrix& matrix) {
    return reinterpret_cast<char*>(matrix.data()) + 1;
  };
  expect_refused(&solgemm_args::a, odd(operands.a), "a is not aligned");
  expect_refused(&solgemm_args::b, odd(operands.b), "b is not aligned");
  expect_refused(&solgemm_args::b_up, odd(operands.b_up), "b_up is not aligned");
  expect_refused(&solgemm_args::bias, odd(operands.bias), "bias is not aligned");
  expect_refused(&solgemm_args::c, odd(operands.c), "c is not aligned");
}

TEST_F(Arguments, UnknownOptions) {
  expect_refused(&solgemm_args::backend, 2, "backend is 2");
  expect_refused(&solgemm_args::dtype, -1, "dtype is -1");
  expect_refused(&solgemm_args::epilogue, 7, "epilogue is 7");
  expect_refused(&solgemm_args::flags, 1U << 31, "flags is 2147483648");
  expect_refused(&solgemm_args::plan, "portable", "plan is 'portable'");
  expect_refused(&solgemm_args::epilogue, SOLGEMM_LINEAR, "b_up is set");
  expect_refused(&solgemm_args::epilogue, -1, "epilogue is -1");
  expect_refused(&solgemm_args::output, 2, "output is 2");
  expect_refused(&solgemm_args::reserved, 1, "reserved is 1");
}

TEST_F(Arguments, Preactivations) {
  constexpr auto kPointer = &solgemm_args::preactivations;
  constexpr auto kStride = &solgemm_args::ld_preactivations;
  expect_refused(kStride, 9, "ld_preactivations is 9, shorter than a row of 10");
  expect_refused(kStride, -1, "ld_preactivations is -1, which is negative");
  expect_refused(kStride, int64_t{1} << 55, "preactivations is too large to address");
  expect_refused(kPointer, reinterpret_cast<char*>(operands.preactivations.data()) + 1,
                 "preactivations is not aligned");
  expect_refused(kPointer, operands.a.data() - 29, "preactivations overlaps a");
  expect_refused(kPointer, operands.b.data(), "preactivations overlaps b");
  expect_refused(kPointer, operands.b_up.data(), "preactivations overlaps b_up");
  expect_refused(kPointer, operands.bias.data() + 9, "preactivations overlaps bias");
  expect_refused(kPointer, operands.c.data() + 14, "c overlaps preactivations");

  operands = {Memory(SOLGEMM_CPU),
              {.m = 3,
               .n = 5,
               .k = 8,
               .epilogue = SOLGEMM_GEGLU,
               .with_preactivations = true,
               .up_preactivations_first = true}};
  constexpr auto kUp = &solgemm_args::up_preactivations;
  expect_refused(kPointer, nullptr, "up_preactivations is set, but preactivations is not");
  expect_refused(kStride, 4, "ld_preactivations is 4, shorter than a row of 5");
  expect_refused(kUp, operands.preactivations.data() + 1,
                 "preactivations overlaps up_preactivations");
  expect_refused(kUp, operands.a.data(), "up_preactivations overlaps a");
  expect_refused(kUp, operands.c.data(), "c overlaps up_preactivations");

  operands = {Memory(SOLGEMM_CPU), {.m = 3, .n = 5, .k = 8}};
  expect_refused(kUp, operands.bias.data(), "up_preactivations is set");
  expect_refused(kPointer, operands.bias.data(), "preactivations is set");
}

TEST_F(Arguments, AnFp32OutputHasElementsOfFourBytes) {
  operands = {Memory(SOLGEMM_CPU), {.m = 3, .n = 5, .k = 8, .f32_output = true}};
  expect_refused(&solgemm_args::c, operands.c.data() + 1, "c is not aligned to its 4-byte");
  expect_refused(&solgemm_args::c, operands.a.data() - 28, "c overlaps a");
  expect_refused(&solgemm_args::ldc, 4, "ldc is 4, shorter than a row of 5");
}

TEST_F(Arguments, OutputThatOverlapsAnInput) {
  expect_refused(&solgemm_args::c, operands.a.data() + 23, "c overlaps a");
  expect_refused(&solgemm_args::c, operands.b.data() - 14, "c overlaps b");
  expect_refused(&solgemm_args::c, operands.b_up.data(), "c overlaps b_up");
  expect_refused(&solgemm_args::c, operands.bias.data() + 9, "c overlaps bias");
}

TEST_F(Arguments, TheUpHalfOfOneWeightCountsAsAnInput) {
  const Operands merged(Memory(SOLGEMM_CPU), {.m = 1, .n = 4, .k = 8, .epilogue = SOLGEMM_SWIGLU});
  solgemm_args args = merged.args();
  args.c = merged.b.data() + 63;
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_INVALID_ARGUMENT);
  EXPECT_STREQ(solgemm_last_error(), "c overlaps b");
}

TEST_F(Arguments, OverlapIsExactForInterleavedRows) {
  std::array<uint16_t, 256> buffer{};
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int64_t>(random() % end); };
  int overlapping = 0;
  constexpr int kTrials = 20000;
  for (int trial = 0; trial < kTrials; ++trial) {
    solgemm_args args = operands.args();
    args.preactivations = nullptr;
    args.m = 1 + below(6);
    args.n = 1 + below(4);
    args.k = 1 + below(4);
    args.lda = args.k + below(12);
    args.ldc = trial % 2 == 0 ? std::max(args.lda, args.n) : args.n + below(12);
    const int64_t a = below(40);
    const int64_t c = below(40);
    args.a = &buffer[a];
    args.c = &buffer[c];
    std::set<int64_t> elements;
    for (int64_t row = 0; row < args.m; ++row) {
      for (int64_t i = 0; i < args.k; ++i) elements.insert(a + row * args.lda + i);
      for (int64_t i = 0; i < args.n; ++i) elements.insert(c + row * args.ldc + i);
    }
    const bool overlap = std::ssize(elements) < args.m * (args.k + args.n);
    overlapping += overlap ? 1 : 0;
    ASSERT_EQ(solgemm_gemm(&args), overlap ? SOLGEMM_INVALID_ARGUMENT : SOLGEMM_OK) << trial;
  }
  EXPECT_GT(overlapping, kTrials / 10);
  EXPECT_LT(overlapping, kTrials * 9 / 10);
}

TEST_F(Arguments, StructOfAnotherRelease) {
  expect_refused(&solgemm_args::struct_size, 0, "struct_size is 0");
  expect_refused(&solgemm_args::struct_size, 135, "struct_size is 135");
  expect_refused(&solgemm_args::struct_size, SIZE_MAX, "struct_size is");

  struct {
    solgemm_args known;
    int64_t appended;
  } later{operands.args(), 1};
  later.known.struct_size = sizeof later;
  EXPECT_EQ(solgemm_gemm(&later.known), SOLGEMM_UNSUPPORTED);
  EXPECT_TRUE(operands.c.unchanged());
  later.appended = 0;
  EXPECT_EQ(solgemm_gemm(&later.known), SOLGEMM_OK);
  EXPECT_TRUE(operands.check());
}

TEST_F(Arguments, AnEmptyProblemNeedsNoPointersAndNoGpu) {
  solgemm_args args{};
  args.struct_size = sizeof args;
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_OK);
}

TEST_F(Arguments, WithoutAGpuTheCallSaysSo) {
  if (why_no_gpu().empty()) GTEST_SKIP() << "there is a GPU";
  solgemm_args args = operands.args();
  args.backend = SOLGEMM_CUDA;
#ifdef SOLGEMM_WITH_CUDA
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_NO_DEVICE);
#else
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_UNSUPPORTED);
#endif
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "CUDA", solgemm_last_error());
  EXPECT_TRUE(operands.c.unchanged());
}

TEST_F(Arguments, EachThreadHasItsOwnErrorText) {
  expect_refused(&solgemm_args::a, nullptr, "a is null");
  std::async(std::launch::async, [] {
    EXPECT_STREQ(solgemm_last_error(), "");
    solgemm_gemm(nullptr);
  }).get();
  EXPECT_STREQ(solgemm_last_error(), "a is null");
}

TEST_F(Arguments, ThePlansNameIsCutToFit) {
  const solgemm_args args = operands.args();
  std::string name = "xxxxx";
  EXPECT_EQ(solgemm_plan_name(&args, name.data(), 0), SOLGEMM_INVALID_ARGUMENT);
  EXPECT_EQ(solgemm_plan_name(&args, nullptr, 8), SOLGEMM_INVALID_ARGUMENT);
  EXPECT_EQ(solgemm_plan_name(&args, name.data(), 3), SOLGEMM_OK);
  EXPECT_EQ(name, std::string("cp\0xx", 5));
  EXPECT_EQ(plan_name(args), "cpu");
}

TEST(Alignment, CountsEveryInputButNoStrideOfASingleRow) {
  const auto aligned = [](const Case& spec) {
    const Operands operands(Memory(SOLGEMM_CPU), spec);
    return internal::checked_problem(operands.args()).shape.inputs_aligned;
  };
  EXPECT_TRUE(aligned({.m = 2, .n = 3, .k = 8, .c = {.padding = 2, .offset = 1}}));
  EXPECT_TRUE(aligned({.m = 1, .n = 3, .k = 8, .a = {.padding = 1}}));
  EXPECT_FALSE(aligned({.m = 2, .n = 3, .k = 8, .a = {.padding = 1}}));
  EXPECT_FALSE(aligned({.m = 1, .n = 3, .k = 8, .a = {.offset = 4}}));
  EXPECT_FALSE(aligned({.m = 2, .n = 3, .k = 8, .b = {.padding = 4}}));
  EXPECT_FALSE(aligned({.m = 2,
                        .n = 3,
                        .k = 8,
                        .epilogue = SOLGEMM_SWIGLU,
                        .two_weights = true,
                        .b_up = {.offset = 1}}));
  EXPECT_FALSE(aligned({.m = 2, .n = 1, .k = 8, .epilogue = SOLGEMM_SWIGLU, .b = {.padding = 1}}));
}

}  // namespace
}  // namespace solgemm::test
