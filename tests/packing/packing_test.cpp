// Packing loses nothing, and products on packed weights have the dense call's bits.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "cpu/numbers.h"
#include "solgemm/solgemm.hpp"
#include "support/checks.h"

namespace solgemm::test {
namespace {

constexpr int64_t kLongK = int64_t{1} << 20;

constexpr Exceptions kFromNoneToAll[] = {{.period = 1},
                                         {.scattered = 0.0003F},
                                         {.bunched = 1, .period = 50},
                                         {.scattered = 0.03F, .bunched = 0.5F, .period = 7},
                                         {.scattered = 1, .bunched = 1}};

// Each of the 65,536 patterns once: in order, so that few are exceptions, or so that most are.
GuardedMatrix every_pattern(Memory memory, int64_t columns, bool shuffled) {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  if (shuffled) std::shuffle(patterns.begin(), patterns.end(), std::mt19937(1));
  GuardedMatrix matrix(memory, (std::ssize(patterns) + columns - 1) / columns, columns, {}, true);
  for (int64_t i = 0; i < matrix.extent(); ++i) {
    matrix.row(i / columns)[i % columns] = patterns[i % patterns.size()];
  }
  matrix.upload();
  return matrix;
}

testing::AssertionResult comes_back(const GuardedMatrix& weights, Layout layout = {}) {
  const PackedMatrix packed(weights, true);
  GuardedMatrix unpacked(weights.memory(), weights.rows(), weights.columns(), layout, true);
  unpacked.upload();
  const solgemm_dense target = dense_view(unpacked);
  detail::check(solgemm_unpack(&packed.view, &target));
  unpacked.download();
  return testing::AssertionResult(unpacked.elements() == weights.elements() &&
                                  unpacked.guards_intact() && weights.unchanged() &&
                                  packed.buffer.unchanged())
         << weights.rows() << " x " << weights.columns() << " with " << packed.view.exceptions
         << " exceptions";
}

using Packing = BackendTest;

TEST_P(Packing, EveryBitPatternComesBack) {
  for (const int64_t columns : {1, 63, 256, 1000, 65536}) {
    for (const bool shuffled : {false, true}) {
      EXPECT_TRUE(comes_back(every_pattern(backend().memory, columns, shuffled)));
    }
  }
}

TEST_P(Packing, AnyShapeAndLayoutComesBack) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Case spec = random_packed_case(seed).with_rows(0).dense();
    EXPECT_TRUE(comes_back(Operands(backend().memory, spec).b, spec.a)) << spec;
  }
}

TEST_P(Packing, LongRowsComeBack) {
  for (const int64_t k : {kLongK, kLongK + 1, (2 * kLongK) + 70}) {
    EXPECT_TRUE(comes_back(Operands(backend().memory, packed({.n = 9, .k = k}).dense()).b));
  }
}

double bits_a_weight(const solgemm_packed& packed) {
  return 8.0 * static_cast<double>(packed.bytes) /
         static_cast<double>(packed.rows * packed.columns);
}

TEST_P(Packing, TakesAVectorForEachLoneException) {
  Operands operands(backend().memory, {.n = 64, .k = 4096, .dtype = SOLGEMM_BF16, .packed = true});
  const solgemm_packed plain = operands.packed.front().view;
  EXPECT_EQ(plain.exceptions, 0);
  for (int64_t i = 0; i < 40; ++i) operands.b.row(i)[7 * i] = 0;
  operands.upload();
  const solgemm_packed holed = operands.packed.front().view;
  EXPECT_EQ(holed.exceptions, 40);
  EXPECT_EQ(holed.bytes, plain.bytes + (16 * 40));
  EXPECT_EQ(std::tuple(holed.rows, holed.columns, holed.backend, holed.used_bytes),
            std::tuple(64, 4096, backend().memory.backend(), holed.bytes));
}

TEST_P(Packing, TrainedWeightsTakeUnderTwelveBitsAndATenth) {
  for (const int64_t k : {512, 576, 4096}) {
    const Case spec = packed({.n = 1024, .k = k, .exceptions = {.scattered = 0.0002F}});
    const solgemm_packed view = Operands(backend().memory, spec).packed.front().view;
    EXPECT_GT(view.exceptions, k / 8);
    EXPECT_LE(bits_a_weight(view), 12.1) << k;
  }
}

TEST_P(Packing, AnyValuesTakeAtMostATwentiethMoreThanDense) {
  for (const int64_t columns : {64, 256, 683, 8192}) {
    const PackedMatrix packed(every_pattern(backend().memory, columns, true), true);
    EXPECT_GT(bits_a_weight(packed.view), 16);
    EXPECT_LE(bits_a_weight(packed.view), 16 * 1.05) << columns;
  }
}

SOLGEMM_TEST_ON(Packing, cpu_backend(), gpu_backend());

TEST(PackingOnBothBackEnds, GivesTheSameBytes) {
  SOLGEMM_NEED_GPU();
  const auto expect_same = [](const auto& make) {
    const PackedMatrix host(make(Memory(SOLGEMM_CPU)), true);
    const PackedMatrix device(make(Memory(SOLGEMM_CUDA)), true);
    EXPECT_EQ(host.view.exceptions, device.view.exceptions);
    EXPECT_TRUE(host.buffer.elements() == device.buffer.elements())
        << host.view.rows << " x " << host.view.columns;
  };
  expect_same([](Memory memory) { return every_pattern(memory, 1000, true); });
  expect_same([](Memory memory) { return every_pattern(memory, 3000, false); });
  // The GPU surveys the second one's rows in several batches.
  std::vector<Case> specs{packed({.n = 9, .k = kLongK + 70}), packed({.n = 500'003, .k = 24})};
  for (uint64_t seed = 100; seed < 130; ++seed) specs.push_back(random_packed_case(seed));
  for (const Case& spec : specs) {
    expect_same([&](Memory memory) { return Operands(memory, spec.with_rows(0).dense()).b; });
  }
}

using Packed = BackendTest;

TEST_P(Packed, RandomCasesHaveTheDenseBits) {
  const bool portable = backend().name == "portable";
  const int64_t gpu_cases = portable ? 200 : 600;
  EXPECT_TRUE(random_cases_are_right(backend(), portable ? 1'000'000 : 0,
                                     backend().on_gpu() ? gpu_cases : 150, random_packed_case));
}

TEST_P(Packed, EveryCombinationOfOptions) {
  for (const Case& spec : packed(every_combination_of({.m = 19, .n = 72, .k = 200}))) {
    EXPECT_TRUE(has_the_plain_bits_under_every_plan(backend(), spec));
  }
}

TEST_P(Packed, ExceptionsFromNoneToAll) {
  for (const Exceptions& exceptions : kFromNoneToAll) {
    for (const int64_t m : {3, 70, 260}) {
      EXPECT_TRUE(has_the_plain_bits_under_every_plan(
          backend(),
          packed({.m = m, .n = 264, .k = 584, .f32_output = m == 3, .exceptions = exceptions})));
    }
  }
}

// The up half of a merged weight then starts inside a group of 8 rows.
TEST_P(Packed, GatedRowsThatAreNoMultipleOfEight) {
  for (const int64_t n : {1, 4, 131}) {
    for (const Case& spec : packed(variants_of({.m = 9, .n = n, .k = 136}))) {
      EXPECT_TRUE(has_the_plain_bits_under_every_plan(backend(), spec));
    }
  }
}

// Several tiles for each CTA.
TEST_P(Packed, WideLayer) {
  const int64_t n = backend().on_gpu() ? 40000 : 400;
  for (const int64_t m : {16, 200}) {
    EXPECT_TRUE(has_the_plain_bits_under_every_plan(backend(), packed({.m = m, .n = n, .k = 256})));
  }
}

// The up half starts at an odd group, or inside one.
TEST_P(Packed, WideLayerWithManyExceptions) {
  const int64_t n = backend().on_gpu() ? 20008 : 200;
  for (const auto& [epilogue, skew] :
       {std::pair{SOLGEMM_LINEAR, 0}, {SOLGEMM_SWIGLU, 0}, {SOLGEMM_SWIGLU, 4}}) {
    EXPECT_TRUE(
        has_the_plain_bits_under_every_plan(backend(), packed({.m = 16,
                                                               .n = n + skew,
                                                               .k = 384,
                                                               .epilogue = epilogue,
                                                               .exceptions = {0.1F, 0.4F, 37}})));
  }
}

// Only the last columns count, so that one wrong weight among them shows.
TEST_P(Packed, TheEndOfALongRow) {
  Operands operands(backend().memory,
                    packed({.m = 1, .n = 9, .k = kLongK + 200, .f32_output = true}));
  std::ranges::fill(operands.a.row(0).first(kLongK - 200), 0);
  operands.upload();
  EXPECT_TRUE(has_the_plain_bits(backend(), operands));
}

// Token i picks column i, so each finite weight reaches the output alone.
TEST_P(Packed, EveryBitPatternMultipliesAsItDoesDense) {
  constexpr int64_t kK = 64;
  for (const bool shuffled : {false, true}) {
    const GuardedMatrix patterns = every_pattern(Memory(SOLGEMM_CPU), kK, shuffled);
    Operands operands(backend().memory, packed({.m = kK, .n = patterns.rows(), .k = kK}));
    for (int64_t row = 0; row < kK; ++row) {
      std::ranges::fill(operands.a.row(row), 0);
      operands.a.row(row)[row] = internal::from_float(1, SOLGEMM_BF16);
    }
    for (int64_t row = 0; row < patterns.rows(); ++row) {
      std::ranges::copy(patterns.row(row), operands.b.row(row).begin());
    }
    operands.upload();
    backend().run(operands.dense_args());
    operands.c.download();
    for (const std::string& plan : backend().plans(operands.args())) {
      solgemm_args args = operands.args();
      args.plan = plan.c_str();
      backend().memory.fill_with_nan(operands.c.data(), operands.c.extent());
      backend().run(args);
      EXPECT_TRUE(operands.c.unchanged()) << plan;
    }
  }
}

// Bitmaps and starts may point anywhere. The guards, the emulator and the sanitizers see a stray.
TEST_P(Packed, ABufferOfGarbageIsReadWithinItsBounds) {
  Operands operands(backend().memory,
                    packed({.m = 9, .n = 139, .k = 584, .epilogue = SOLGEMM_SWIGLU}));
  GuardedMatrix& buffer = operands.packed.front().buffer;
  std::ranges::generate(buffer.row(0), std::mt19937(1));
  buffer.upload();
  for (const std::string& plan : backend().plans(operands.args())) {
    solgemm_args args = operands.args();
    args.plan = plan.c_str();
    backend().run(args);
    operands.c.download();
    EXPECT_TRUE(operands.c.guards_intact() && buffer.unchanged()) << plan;
  }
}

TEST_P(Packed, ACopyOfTheBytesWorksAnywhere) {
  const Case spec = packed({.m = 5, .n = 72, .k = 200});
  const Operands on_host(Memory(SOLGEMM_CPU), spec);
  const PackedMatrix& original = on_host.packed.front();
  const auto memory = backend().memory.allocate(original.buffer.columns());
  backend().memory.copy(memory.get(), original.buffer.data(), original.buffer.columns());
  solgemm_packed copy = original.view;
  copy.data = memory.get();
  copy.backend = backend().memory.backend();

  Operands operands(backend().memory, spec);
  solgemm_args args = operands.args();
  args.b_packed = &copy;
  backend().run(args);
  EXPECT_TRUE(operands.check());
}

SOLGEMM_TEST_ON_ALL(Packed);

}  // namespace
}  // namespace solgemm::test
