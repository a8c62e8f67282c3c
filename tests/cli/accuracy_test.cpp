#include "check/accuracy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "cases/random_inputs.h"
#include "host_case.h"

namespace solgemm::cli {
namespace {

using common::kFloatEpsilon;
using common::sampled_rows;
using common::summation_multiple;
using internal::from_float;

TEST(Bound, PassesRightResultsAndFailsADroppedProduct) {
  for (const int64_t k : {1, 17, 4096, 14336}) {
    for (const Case& problem : every_kind(3, 256, k)) {
      SCOPED_TRACE(layer_name(problem));
      HostCase host(problem);
      const Comparison right = host.compare();
      EXPECT_EQ(right.elements, 3 * problem.n);
      EXPECT_TRUE(right.within_bound());
      EXPECT_TRUE(right.within(problem.tolerance));

      host.drop_last_products();
      const Comparison wrong = host.compare();
      EXPECT_FALSE(wrong.within_bound());
      EXPECT_GT(wrong.worst_share, 1);
      EXPECT_EQ(wrong.worst_index / problem.n, 2);
    }
  }
}

// Writes an element as a kernel would that lost one product of its sum.
void drop_product(HostCase& host, int64_t column, int64_t i) {
  const double sum = host.exact_sum(column).first - host.product(column, i);
  host.result(column) = from_float(static_cast<float>(sum), host.problem.dtype);
}

TEST(Bound, FailsOneDroppedProductInOneElementThatTheToleranceMisses) {
  HostCase host({.m = 1, .n = 128, .k = 4096});
  for (int64_t column = 0; column < 128; column += 8) {
    int64_t i = 0;  // a product of middling size: the median is 0.365
    while (std::abs(std::abs(host.product(column, i)) - 0.365) > 0.05) ++i;
    const uint16_t right = host.result(column);
    drop_product(host, column, i);
    const Comparison comparison = host.compare();
    EXPECT_EQ(comparison.outside_bound, 1);
    EXPECT_EQ(comparison.worst_index, column);
    EXPECT_TRUE(comparison.within(Tolerance{}));
    host.result(column) = right;
  }
}

// The rest are smaller than the output's rounding and the slack. docs/cli.md quotes these shares.
TEST(Bound, CatchesMostLoneProducts) {
  for (const auto& [k, dtype, share] : {std::tuple{4096, SOLGEMM_F16, 0.91},
                                        {14336, SOLGEMM_F16, 0.77},
                                        {4096, SOLGEMM_BF16, 0.73},
                                        {14336, SOLGEMM_BF16, 0.57}}) {
    HostCase host({.m = 1, .n = 1000, .k = k, .dtype = dtype});
    for (int64_t column = 0; column < 1000; ++column) drop_product(host, column, column);
    EXPECT_NEAR(static_cast<double>(host.compare().outside_bound) / 1000, share, 0.01) << "K=" << k;
  }
}

// The coarsest tensor core that we run on, Ampere's: it aligns the running sum and 8 products to
// the largest of them, cuts each to 25 bits, adds them, and cuts the total to 24.
double truncating_sum(const HostCase& host, int64_t column) {
  const auto cut = [](double value, double largest, int bits) {
    const double step = largest == 0 ? 1 : std::ldexp(1, std::ilogb(largest) - bits + 1);
    return std::trunc(value / step) * step;
  };
  double sum = 0;
  for (int64_t start = 0; start < host.problem.k; start += 8) {
    std::vector<double> terms{sum};
    for (int64_t i = start; i < start + 8; ++i) terms.push_back(host.product(column, i));
    const double largest = std::abs(std::ranges::max(terms, {}, [](double x) { return x * x; }));
    sum = 0;
    for (const double term : terms) sum += cut(term, largest, 25);
    sum = cut(sum, std::abs(sum), 24);
  }
  return sum;
}

TEST(Bound, LeavesRoomForTensorCoresThatTruncate) {
  for (const int64_t k : {8, 256, 4096, 14336}) {
    const HostCase host({.m = 1, .n = 128, .k = k});
    double worst_multiple = 0;
    for (int64_t column = 0; column < host.problem.n; ++column) {
      const auto [exact, magnitude] = host.exact_sum(column);
      const double error = std::abs(truncating_sum(host, column) - exact);
      worst_multiple = std::max(worst_multiple, error / (kFloatEpsilon * magnitude));
    }
    // The worst of 128 sums lies near 2.7 deviations, and of a whole output near 6.
    EXPECT_LT(worst_multiple * 6 / 2.7, summation_multiple(k)) << "K=" << k;
    EXPECT_GT(worst_multiple * 20, summation_multiple(k)) << "needlessly loose at K=" << k;
  }
}

TEST(Bound, IsHalfAStepOfTheOutputPlusTheSummationTerm) {
  const Judge fp16(Case{.k = 4096});
  const Expected expected = fp16.linear({.value = 100, .magnitude = 2048});
  EXPECT_EQ(expected.slack, 40.0 / 4096);
  const double bound = (1.0 / 32) + expected.slack;
  EXPECT_TRUE(fp16.compare(100 + bound, expected, 0).within_bound());
  EXPECT_FALSE(fp16.compare(100 - (1.001 * bound), expected, 0).within_bound());

  const Judge bf16(Case{.k = 4096, .dtype = SOLGEMM_BF16});
  const Comparison comparison = bf16.compare(100.25 + (expected.slack / 2), expected, 0);
  EXPECT_EQ(comparison.worst_summation_share, 0.5);
}

TEST(Bound, FailsAnUnwrittenElementAndAMissingBias) {
  HostCase host({.m = 2, .n = 300, .k = 64, .with_bias = true});
  host.result(7) = 0x101 * kPoison;
  EXPECT_EQ(host.compare().non_finite, 1);
  EXPECT_FALSE(host.compare().within(Tolerance{}));

  host.operands.bias = nullptr;
  host.multiply();
  host.operands.bias = host.bias.data();
  EXPECT_GT(host.compare().outside_bound, 500);
}

TEST(Tolerance, NeedsNinetyNinePercentWithinAbsolutePlusRelative) {
  const Judge judge(Case{.k = 1});
  const Expected ten{.value = 10, .slack = 1e-6};
  Comparison all{};
  for (int i = 0; i < 99; ++i) all.merge(judge.compare(10.109, ten, i));
  all.merge(judge.compare(10.111, ten, 99));
  EXPECT_EQ(all.outside_tolerance, 1);
  EXPECT_TRUE(all.within(Tolerance{}));
  EXPECT_FALSE(all.within(Tolerance{.error_cap = 0.11}));
  all.merge(judge.compare(9.889, ten, 100));
  EXPECT_FALSE(all.within(Tolerance{}));
}

TEST(Inputs, AreStandardNormal) {
  constexpr int kCount = 200000;
  double sum = 0;
  double squares = 0;
  double cross = 0;
  int beyond_two = 0;
  for (int i = 0; i < kCount; ++i) {
    const double value = kTokenValues(i);
    sum += value;
    squares += value * value;
    cross += value * weight_values(Case{})(i);
    beyond_two += std::abs(value) > 2 ? 1 : 0;
  }
  EXPECT_NEAR(sum / kCount, 0, 0.01);
  EXPECT_NEAR(squares / kCount, 1, 0.01);
  EXPECT_NEAR(cross / kCount, 0, 0.01);
  EXPECT_NEAR(1.0 * beyond_two / kCount, 0.0455, 0.002);
}

// docs/cli.md quotes these shares.
TEST(Inputs, OfPackedCasesHaveATrainedModelsExceptionsPartlyInBunches) {
  const Case layer{.m = 1,
                   .n = 2048,
                   .k = 4096,
                   .dtype = SOLGEMM_BF16,
                   .packed = true,
                   .exceptions = kTrainedExceptions};
  const HostCase host(layer);
  EXPECT_NEAR(100.0 * host.operands.packed.exceptions / (2048 * 4096), 0.032, 0.002);
  const auto row = std::span(host.weights).subspan(1126 * 4096, 4096);
  EXPECT_NEAR(std::ranges::count(row, 0), 0.05 * 4096, 40);
  int zeros_in_column = 0;
  for (int64_t i = 0; i < 2048; ++i) zeros_in_column += host.weights[(i * 4096) + 102] == 0 ? 1 : 0;
  EXPECT_NEAR(zeros_in_column, 0.05 * 2048, 30);
}

TEST(Shape, IsAlignedWhereTheLibraryFindsTheCallSo) {
  for (int bits = 0; bits < 48; ++bits) {
    const HostCase host({.m = 1 + (bits & 1),
                         .n = std::array{1, 4, 8}[bits / 16],
                         .k = (bits & 2) != 0 ? 8 : 9,
                         .dtype = SOLGEMM_BF16,
                         .epilogue = (bits & 4) != 0 ? SOLGEMM_SWIGLU : SOLGEMM_LINEAR,
                         .packed = (bits & 8) != 0});
    const solgemm_args args = gemm_args(host.problem, host.operands, SOLGEMM_CPU);
    EXPECT_EQ(shape_of(host.problem).inputs_aligned,
              internal::checked_problem(args).shape.inputs_aligned)
        << "M=" << host.problem.m << " " << layer_name(host.problem);
  }
}

TEST(SampledRows, SpanTheBatch) {
  EXPECT_EQ(sampled_rows(1, 8), (std::vector<int64_t>{0}));
  EXPECT_EQ(sampled_rows(3, 8), (std::vector<int64_t>{0, 1, 2}));
  EXPECT_EQ(sampled_rows(100, 4), (std::vector<int64_t>{0, 33, 66, 99}));
}

}  // namespace
}  // namespace solgemm::cli
