#include "support/checks.h"

namespace solgemm::test {
namespace {

class Invariance : public BackendTest {
 protected:
  // The CPU has one plan whatever the size, so a small problem shows as much as a large one.
  static void expect_invariant(Case spec) {
    if (!backend().on_gpu()) {
      spec.m = std::min<int64_t>(spec.m, 110);
      spec.n = spec.n / 64 + 1;
      spec.k = spec.k / 16;
    }
    EXPECT_TRUE(is_batch_invariant(backend(), spec));
  }

  // One epilogue's variants, so that no test is long.
  static void expect_invariant_narrow_layers(solgemm_epilogue epilogue) {
    // Gates differ only after their sums, so one with long sums stands for all.
    const int64_t k = epilogue <= SOLGEMM_SWIGLU ? 4096 : 512;
    std::vector<Case> specs = packed(variants_of({.m = 300, .n = 2048, .k = k / 4}));
    for (const Case& spec : variants_of({.m = 600, .n = 2048, .k = k})) specs.push_back(spec);
    for (const Case& spec : specs) {
      if (spec.epilogue == epilogue) expect_invariant(spec);
    }
  }
};

TEST_P(Invariance, WideLayer) { expect_invariant({.m = 1100, .n = 28672, .k = 4096}); }

TEST_P(Invariance, WideSwiglu) {
  expect_invariant(
      {.m = 600, .n = 14336, .k = 4096, .dtype = SOLGEMM_BF16, .epilogue = SOLGEMM_SWIGLU});
}

TEST_P(Invariance, NarrowLinearLayers) { expect_invariant_narrow_layers(SOLGEMM_LINEAR); }
TEST_P(Invariance, NarrowSwigluLayers) { expect_invariant_narrow_layers(SOLGEMM_SWIGLU); }
TEST_P(Invariance, NarrowGegluLayers) { expect_invariant_narrow_layers(SOLGEMM_GEGLU); }
TEST_P(Invariance, NarrowTanhGegluLayers) { expect_invariant_narrow_layers(SOLGEMM_GEGLU_TANH); }

TEST_P(Invariance, PackedWideLayer) { expect_invariant(packed({.m = 300, .n = 28672, .k = 1024})); }

TEST_P(Invariance, PackedLargeBatches) {
  expect_invariant(packed({.m = 2100, .n = 4096, .k = 512}));
}

TEST_P(Invariance, VeryNarrowLayer) { expect_invariant({.m = 1100, .n = 256, .k = 7168}); }

TEST_P(Invariance, LargeBatches) { expect_invariant({.m = 8200, .n = 4096, .k = 1024}); }

TEST_P(Invariance, RaggedLayer) {
  const Layout to_16_bytes{.padding = 7};
  expect_invariant({.m = 300, .n = 4999, .k = 1001, .a = to_16_bytes, .b = to_16_bytes});
}

TEST_P(Invariance, UnalignedWeights) {
  expect_invariant({.m = 300, .n = 9000, .k = 1024, .b = {.offset = 1}});
}

// One row has no stride, so alone it may take another kernel than it does in a batch.
TEST_P(Invariance, TokensWithAnUnalignedStride) {
  expect_invariant({.m = 40, .n = 28672, .k = 1024, .a = {.padding = 1}});
  expect_invariant({.m = 40, .n = 2048, .k = 4096, .a = {.padding = 1}});
}

// Each matrix is on the MMA's other side when A and B change places.
TEST_P(Invariance, ExchangingTheOperandsTransposesTheBits) {
  for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
    constexpr int64_t kSide = 264;
    Operands operands(backend().memory, {.m = kSide, .n = kSide, .k = 1024, .dtype = dtype});
    ASSERT_TRUE(is_right(backend(), operands));
    GuardedMatrix transposed(backend().memory, kSide, kSide, {}, true);
    solgemm_args args = operands.args();
    std::swap(args.a, args.b);
    args.c = transposed.data();
    backend().run(args);
    transposed.download();
    int different = 0;
    for (int64_t i = 0; i < kSide; ++i) {
      for (int64_t j = 0; j < kSide; ++j) {
        if (operands.c.row(i)[j] != transposed.row(j)[i]) ++different;
      }
    }
    EXPECT_EQ(different, 0);
  }
}

SOLGEMM_TEST_ON_ALL(Invariance);

}  // namespace
}  // namespace solgemm::test
