// Inputs that have broken other GEMM libraries. Those that need streams are in streams_test.cpp.
#include <algorithm>
#include <cmath>

#include "cpu/numbers.h"
#include "support/checks.h"

namespace solgemm::test {
namespace {

using internal::from_float;

class Faults : public BackendTest {
 protected:
  static std::vector<Case> dense_and_packed_variants_of(const Case& spec) {
    std::vector<Case> variants = variants_of(spec);
    for (const Case& variant : packed(variants_of(spec))) variants.push_back(variant);
    return variants;
  }

  static void expect_right_in_every_variant(const Case& spec) {
    for (const Case& variant : dense_and_packed_variants_of(spec)) {
      EXPECT_TRUE(is_right_under_every_plan(backend(), variant));
    }
  }

  static std::vector<uint16_t> read(const uint16_t* source, int64_t elements) {
    std::vector<uint16_t> values(elements);
    backend().memory.copy(values.data(), source, elements);
    return values;
  }
};

TEST_P(Faults, OutputOfOver2To31Elements) {
  if (!backend().on_gpu()) GTEST_SKIP() << "too slow on a CPU; OffsetsOver2To31 stands in";
  constexpr int64_t kM = 75000;
  constexpr int64_t kN = 28672;
  constexpr int64_t kLast = 200;  // these rows straddle element 2^31
  Operands last(backend().memory, {.m = kLast, .n = kN, .k = 64});
  ASSERT_TRUE(is_right(backend(), last));

  const Memory& memory = backend().memory;
  const auto a = memory.allocate(kM * 64);
  const auto c = memory.allocate(kM * kN);
  memory.fill_with_nan(a.get(), kM * 64);
  memory.fill_with_nan(c.get(), kM * kN);
  memory.copy(a.get() + (kM - kLast) * 64, last.a.data(), kLast * 64);
  solgemm_args args = last.args();
  args.m = kM;
  args.a = a.get();
  args.c = c.get();
  backend().run(args);
  EXPECT_TRUE(memory.equal(c.get() + (kM - kLast) * kN, last.c.data(), kLast * kN));
}

// A, B and C are blocks of columns of one buffer, whose third row is over 2^31 elements in.
TEST_P(Faults, OffsetsOver2To31) {
  constexpr int64_t kStride = (int64_t{1} << 30) + 8;
  constexpr int64_t kK = 64;
  Operands dense(backend().memory, {.m = 3, .n = 3, .k = kK});
  ASSERT_TRUE(is_right(backend(), dense));

  const auto buffer = backend().memory.allocate(2 * kStride + 3 * kK);
  uint16_t* a = buffer.get();
  uint16_t* b = a + kK;
  uint16_t* c = b + kK;
  for (int64_t row = 0; row < 3; ++row) {
    backend().memory.copy(a + row * kStride, dense.a.row(row).data(), kK);
    backend().memory.copy(b + row * kStride, dense.b.row(row).data(), kK);
    backend().memory.fill_with_nan(c + row * kStride, 3);
  }
  solgemm_args args = dense.args();
  args.a = a;
  args.b = b;
  args.c = c;
  args.lda = args.ldb = args.ldc = kStride;
  backend().run(args);
  for (int64_t row = 0; row < 3; ++row) {
    EXPECT_EQ(read(c + row * kStride, 3), read(dense.c.data() + 3 * row, 3)) << "row " << row;
  }
}

TEST_P(Faults, Fp32AndPreactivationOffsetsOver2To31) {
  constexpr int64_t kStride = (int64_t{1} << 30) + 8;
  const Case spec{.m = 3,
                  .n = 4,
                  .k = 64,
                  .epilogue = SOLGEMM_GEGLU,
                  .with_preactivations = true,
                  .f32_output = true};
  const auto buffer = backend().memory.allocate(4 * kStride + 16);
  uint16_t* c = buffer.get();
  uint16_t* preactivations = c + 8;
  for (const Case& variant : {spec, packed(spec)}) {
    Operands near(backend().memory, variant);
    ASSERT_TRUE(is_right(backend(), near));
    solgemm_args args = near.args();
    args.c = c;
    args.ldc = kStride;
    args.preactivations = preactivations;
    args.ld_preactivations = 2 * kStride;
    backend().run(args);
    EXPECT_EQ(read(c + 4 * kStride, 8), read(near.c.data() + 16, 8));
    EXPECT_EQ(read(preactivations + 4 * kStride, 8), read(near.preactivations.data() + 16, 8));
  }
}

TEST_P(Faults, MoreThan65535TilesEitherWay) {
  for (const int64_t offset : {0, 1}) {
    EXPECT_TRUE(is_right(backend(), {.m = 1, .n = 2'200'000, .k = 8, .a = {.offset = offset}}));
  }
  EXPECT_TRUE(is_right(backend(), packed({.m = 1, .n = 2'200'000, .k = 8})));
  Operands tall(backend().memory, {.m = 1'100'000, .n = 2, .k = 8});
  EXPECT_TRUE(is_right(backend(), tall));
  if (backend().name == "portable") {
    EXPECT_TRUE(is_right_under_every_plan(backend(), tall));
  }
}

TEST_P(Faults, NoRowsOrNoColumns) {
  for (const Case& empty : {Case{.m = 0, .n = 8, .k = 8}, Case{.m = 8, .n = 0, .k = 8}, Case{}}) {
    for (const Case& spec : dense_and_packed_variants_of(empty))
      EXPECT_TRUE(is_right(backend(), spec));
  }
}

TEST_P(Faults, NoDepthGivesZerosOrTheBias) {
  expect_right_in_every_variant({.m = 70, .n = 133, .k = 0});

  Operands operands(backend().memory, {.m = 2, .n = 5, .k = 0, .with_bias = true});
  solgemm_args args = operands.args();
  args.a = args.b = nullptr;
  backend().run(args);
  EXPECT_EQ(read(operands.c.data() + 5, 5), read(operands.bias.data(), 5));
  args.bias = nullptr;
  backend().run(args);
  EXPECT_EQ(read(operands.c.data(), 10), std::vector<uint16_t>(10, 0));
}

TEST_P(Faults, OperandsThatTmaCannotAddress) {
  for (const Layout odd : {Layout{.padding = 1}, Layout{.offset = 1}}) {
    expect_right_in_every_variant({.m = 19, .n = 40, .k = 4096, .a = odd});
    expect_right_in_every_variant({.m = 19, .n = 40, .k = 4096, .b = odd});
    expect_right_in_every_variant({.m = 19, .n = 40, .k = 4096, .b_up = odd});
  }
}

TEST_P(Faults, OutputIsABlockOfColumns) {
  for (const Layout block : {Layout{.padding = 120, .offset = 64}, {.padding = 3, .offset = 1}}) {
    expect_right_in_every_variant(
        {.m = 67, .n = 136, .k = 64, .c = block, .preactivations = block});
  }
  expect_right_in_every_variant({.m = 67, .n = 131, .k = 64, .c = {.padding = 5}});
}

TEST_P(Faults, NothingIsReadPastK) {
  for (const Layout cut : {Layout{.padding = 23}, Layout{.padding = 24}}) {
    expect_right_in_every_variant({.m = 33, .n = 130, .k = 1001, .a = cut, .b = cut, .b_up = cut});
  }
}

TEST_P(Faults, RowsThatAreNotFiniteDoNotLeak) {
  for (const Case& spec : dense_and_packed_variants_of({.m = 70, .n = 130, .k = 200})) {
    Operands operands(backend().memory, spec);
    operands.a.row(0)[199] = from_float(NAN, spec.dtype);
    operands.a.row(9)[0] = from_float(INFINITY, spec.dtype);
    std::ranges::fill(operands.a.row(69), from_float(-INFINITY, spec.dtype));
    operands.upload();
    EXPECT_TRUE(is_right_under_every_plan(backend(), operands));
  }
}

// Infinities that cancel make one NaN, and a weight is another. Which survives must not show.
TEST_P(Faults, ANanHasTheSameBitsInEveryRow) {
  for (const Case& spec : every_combination_of({.m = 7, .n = 5, .k = 8})) {
    Operands operands(backend().memory, spec);
    for (int64_t row = 0; row < spec.m; ++row) {
      std::ranges::fill(operands.a.row(row), from_float(1, spec.dtype));
    }
    for (int64_t row = 0; row < operands.b.rows(); ++row) {
      const std::span<uint16_t> weights = operands.b.row(row);
      std::ranges::fill(weights, 0);
      weights[0] = from_float(INFINITY, spec.dtype);
      weights[1] = 0x7fc1;
      weights[2] = from_float(-INFINITY, spec.dtype);
    }
    operands.upload();
    operands.reset_outputs();
    backend().run(operands.args());
    for (GuardedMatrix* output : {&operands.c, &operands.preactivations}) {
      output->download();
      for (int64_t row = 1; row < output->rows(); ++row) {
        EXPECT_TRUE(std::ranges::equal(output->row(row), output->row(0))) << spec;
      }
    }
    EXPECT_TRUE(std::isnan(operands.result(0, 0))) << spec;
    EXPECT_EQ(operands.c.row(0)[spec.f32_output ? 1 : 0], 0x7fff) << spec;
  }
}

TEST_P(Faults, NoCtaLeavesBeforeItsClusterPeer) {
  const Case spec{.m = 8, .n = 7168, .k = 768};
  EXPECT_TRUE(is_right_under_every_plan(backend(), spec));
  EXPECT_TRUE(is_right_under_every_plan(backend(), packed(spec)));
}

TEST_P(Faults, OddNumberOfTilesUnderMulticast) {
  const Case spec{.m = 1408, .n = 1408, .k = 384};
  EXPECT_TRUE(is_right_under_every_plan(backend(), spec));
  EXPECT_TRUE(is_right_under_every_plan(backend(), packed(spec)));
}

TEST_P(Faults, BatchesThatLeaveMostOfAWarpIdle) {
  for (const int64_t m : {1, 7, 9}) expect_right_in_every_variant({.m = m, .n = 520, .k = 264});
}

// The sum climbs to 2^19, takes a 3, and falls back. Each step is exact in fp32, and in no 16 bits.
TEST_P(Faults, PartialSumsAreKeptInFp32) {
  for (const auto& [dtype, is_packed] :
       {std::pair{SOLGEMM_F16, false}, {SOLGEMM_BF16, false}, {SOLGEMM_BF16, true}}) {
    Operands operands(backend().memory,
                      {.m = 20, .n = 72, .k = 1032, .dtype = dtype, .packed = is_packed});
    const auto fill = [&](GuardedMatrix& matrix, float rise, float middle, float fall) {
      for (int64_t row = 0; row < matrix.rows(); ++row) {
        std::ranges::fill(matrix.row(row), 0);
        std::ranges::fill(matrix.row(row).first(512), from_float(rise, dtype));
        std::ranges::fill(matrix.row(row).last(512), from_float(fall, dtype));
        matrix.row(row)[512] = from_float(middle, dtype);
      }
    };
    fill(operands.a, 32, 1, 32);
    fill(operands.b, 32, 3, -32);
    operands.upload();
    for (const std::string& plan : backend().plans(operands.args())) {
      ASSERT_TRUE(is_right(backend(), operands, plan));
      EXPECT_EQ(read(operands.c.data(), 20 * 72),
                std::vector<uint16_t>(20 * 72, from_float(3, dtype)))
          << plan;
    }
  }
}

// exp(-gate) overflows at one end, and the gate is beyond fp16 at the other.
TEST_P(Faults, ExtremeGates) {
  const auto fill = [](std::span<uint16_t> row, float value) {
    std::ranges::fill(row, from_float(value, SOLGEMM_F16));
  };
  for (const solgemm_epilogue gate : common::kGates) {
    Operands operands(backend().memory, {.m = 1, .n = 2, .k = 8, .epilogue = gate});
    fill(operands.a.row(0), 16);
    fill(operands.b.row(0), -1024);
    fill(operands.b.row(1), 1024);
    fill(operands.b.row(2), 0x1p-14F);
    fill(operands.b.row(3), 0x1p-14F);
    operands.upload();
    ASSERT_TRUE(is_right(backend(), operands));
    EXPECT_EQ(decode(operands.c.row(0), SOLGEMM_F16), (std::vector<double>{0, 1024}));
  }
}

// With K = 0 the gates are the bias, exactly, so the bound leaves room for the activation alone.
TEST_P(Faults, EveryActivationOverItsWholeRange) {
  constexpr int64_t kGates = 0x7c00;  // every finite magnitude of fp16
  for (const solgemm_epilogue gate : common::kGates) {
    Operands operands(
        backend().memory,
        {.m = 1, .n = 2 * kGates, .epilogue = gate, .with_bias = true, .f32_output = true});
    for (int64_t i = 0; i < 2 * kGates; ++i) operands.bias.row(0)[i] = i / 2 | (i % 2) << 15;
    operands.upload();
    EXPECT_TRUE(is_right(backend(), operands));
  }
}

SOLGEMM_TEST_ON_ALL(Faults);

}  // namespace
}  // namespace solgemm::test
