// A packed buffer takes any new values in place: exceptions that do not fit go to a spill.
#include <algorithm>

#include "error.h"
#include "formats/packed/layout.h"
#include "packing.h"
#include "solgemm/solgemm.hpp"
#include "support/checks.h"
#include "support/spill.h"

namespace solgemm::test {
namespace {

constexpr Case kLayer{.m = 19, .n = 264, .k = 584, .exceptions = {0.05F, 0.5F, 37}};

using Spill = BackendTest;

testing::AssertionResult unpacks_to(const PackedMatrix& packed, const GuardedMatrix& weights) {
  GuardedMatrix unpacked(weights.memory(), weights.rows(), weights.columns(), {}, true);
  unpacked.upload();
  const solgemm_dense target = dense_view(unpacked);
  detail::check(solgemm_unpack(&packed.view, &target));
  unpacked.download();
  return testing::AssertionResult(unpacked.elements() == weights.elements());
}

TEST_P(Spill, ProductsAreRightUnderEveryPlan) {
  for (const Case& spec : packed(variants_of(kLayer))) {
    Operands operands(backend().memory, spec);
    const GuardedMatrix spill = spill_exceptions(operands.b, operands.packed.front());
    EXPECT_TRUE(is_right_under_every_plan(backend(), operands));
    EXPECT_TRUE(has_the_plain_bits(backend(), operands));
    if (!spec.two_weights) continue;
    const GuardedMatrix up_spill = spill_exceptions(operands.b_up, operands.packed.back());
    EXPECT_TRUE(is_right_under_every_plan(backend(), operands));
  }
}

TEST_P(Spill, EachCtaTakesSeveralTiles) {
  Case spec = packed(kLayer);
  spec.n = backend().on_gpu() ? 40000 : 400;
  Operands operands(backend().memory, spec);
  const GuardedMatrix spill = spill_exceptions(operands.b, operands.packed.front());
  EXPECT_TRUE(has_the_plain_bits(backend(), operands));
}

TEST_P(Spill, UnpacksAndGoesBackInline) {
  Operands operands(backend().memory, packed(kLayer));
  PackedMatrix& matrix = operands.packed.front();
  const solgemm_packed roomy = matrix.view;
  const std::vector<uint16_t> inline_bytes = matrix.buffer.image();
  GuardedMatrix spill = spill_exceptions(operands.b, matrix);
  EXPECT_TRUE(unpacks_to(matrix, operands.b));

  spill.reset();
  matrix.view = roomy;
  EXPECT_EQ(internal::packed::spill_size(dense_view(operands.b), roomy.bytes), 0);
  internal::packed::pack(dense_view(operands.b), matrix.view, bytes_of(spill));
  matrix.buffer.download();
  EXPECT_TRUE(spill.unchanged());
  EXPECT_TRUE(matrix.buffer.image() == inline_bytes);
  EXPECT_TRUE(is_right(backend(), operands));
}

TEST_P(Spill, ACopyOfTheBufferSharesIt) {
  Operands operands(backend().memory, packed(kLayer));
  PackedMatrix& matrix = operands.packed.front();
  const GuardedMatrix spill = spill_exceptions(operands.b, matrix);
  const auto copy = backend().memory.allocate(matrix.buffer.columns());
  backend().memory.copy(copy.get(), matrix.buffer.data(), matrix.buffer.columns());
  matrix.view.data = copy.get();
  EXPECT_TRUE(is_right(backend(), operands));
}

TEST_P(Spill, AHeaderWithAWrongSealIsIgnored) {
  Operands operands(backend().memory, packed(kLayer));
  GuardedMatrix& buffer = operands.packed.front().buffer;
  const int64_t header = internal::packed::Layout::of(kLayer.n, kLayer.k).header();
  for (const uint16_t garbage : {0x0001, 0x7fd5, 0xffff}) {
    std::ranges::fill(buffer.row(0).subspan(header / 2, 8), garbage);
    buffer.upload();
    EXPECT_TRUE(is_right(backend(), operands));
    EXPECT_TRUE(unpacks_to(operands.packed.front(), operands.b));
  }
}

TEST_P(Spill, ARefusedOneWritesNothing) {
  Operands operands(backend().memory, packed(kLayer));
  PackedMatrix& matrix = operands.packed.front();
  GuardedMatrix spill = spill_exceptions(operands.b, matrix);
  spill.reset();
  const std::span<std::byte> bytes = bytes_of(spill);
  const auto at = [&](void* data) {
    return std::span(static_cast<std::byte*>(data), bytes.size());
  };
  for (const auto& [wrong, cause] : {std::pair{bytes.first(bytes.size() - 1), "spill has "},
                                     {at(operands.b.data()), "spill overlaps weights"},
                                     {at(matrix.view.data), "spill overlaps packed"},
                                     {{}, "packed has "}}) {
    try {
      internal::packed::pack(dense_view(operands.b), matrix.view, wrong);
      ADD_FAILURE() << "not refused: " << cause;
    } catch (const internal::Failure& failure) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, failure.what());
    }
    EXPECT_TRUE(matrix.buffer.unchanged() && spill.unchanged() && operands.b.unchanged()) << cause;
  }
}

SOLGEMM_TEST_ON_ALL(Spill);

}  // namespace
}  // namespace solgemm::test
