#include <gmock/gmock.h>

#include "experts/checks.h"
#include "solgemm/solgemm.hpp"
#include "support/spill.h"

namespace solgemm::test {
namespace {

using PackedStack = BackendTest;

GuardedStack random_stack(Memory memory, int64_t rows, int64_t columns, int64_t gap_rows) {
  GuardedStack stack = stack_of(memory, 5, rows, columns, 3, gap_rows);
  for (int expert = 0; expert < 5; ++expert)
    stack.randomise(expert, SOLGEMM_BF16, 1, expert * expert * 32);
  stack.matrix.upload();
  return stack;
}

// Which also finds every gap and guard as it was.
bool unpacks_to(const solgemm_packed& packed, GuardedStack& stack) {
  const std::vector<uint16_t> guards(stack.matrix.extent(), GuardedMatrix::kGuard);
  stack.matrix.memory().copy(stack.matrix.data(), guards.data(), std::ssize(guards));
  const solgemm_dense dense = stack.dense();
  detail::check(solgemm_unpack(&packed, &dense));
  return stack.matrix.unchanged();
}

TEST_P(PackedStack, KeepsEveryBit) {
  for (const int64_t rows : {1, 13, 32}) {
    for (const int64_t gap_rows : {0, 3}) {
      GuardedStack stack = random_stack(backend().memory, rows, 75 * rows, gap_rows);
      const PackedMatrix packed(stack.dense(), true);
      EXPECT_EQ(packed.view.experts, 5);
      EXPECT_TRUE(unpacks_to(packed.view, stack)) << rows << " rows";
    }
  }
}

TEST_P(PackedStack, RewritesOneExpertAndTouchesNoOther) {
  GuardedStack stack = random_stack(backend().memory, 24, 200, 0);
  PackedMatrix packed(stack.dense(), true);
  stack.randomise(2, SOLGEMM_BF16, 2);
  stack.matrix.upload();
  const solgemm_dense expert = stack.dense(2);
  ASSERT_EQ(solgemm_pack_expert(&expert, &packed.view, 2), SOLGEMM_OK);
  backend().memory.fill_with_nan(static_cast<uint16_t*>(expert.data), expert.columns);
  ASSERT_EQ(solgemm_unpack_expert(&packed.view, 2, &expert), SOLGEMM_OK);
  EXPECT_TRUE(stack.matrix.unchanged());
  EXPECT_TRUE(unpacks_to(packed.view, stack));
  packed.buffer.download();
  EXPECT_TRUE(packed.buffer.guards_intact());
}

TEST_P(PackedStack, RefusesAnExpertThatOutgrowsItsRoomAndWritesNothing) {
  const GuardedStack stack = random_stack(backend().memory, 24, 200, 0);
  const PackedMatrix packed(stack.dense(), true);
  const solgemm_dense crowded = stack.dense(4);
  EXPECT_EQ(solgemm_pack_expert(&crowded, &packed.view, 0), SOLGEMM_INVALID_ARGUMENT);
  EXPECT_THAT(solgemm_last_error(), testing::HasSubstr("0 bytes for expert 0's exceptions"));
  for (const int64_t expert : {-1, 5}) {
    EXPECT_EQ(solgemm_pack_expert(&crowded, &packed.view, expert), SOLGEMM_INVALID_ARGUMENT);
    EXPECT_EQ(solgemm_unpack_expert(&packed.view, expert, &crowded), SOLGEMM_INVALID_ARGUMENT);
    EXPECT_THAT(solgemm_last_error(), testing::HasSubstr("packed has 5 experts"));
  }
  EXPECT_TRUE(packed.buffer.unchanged());
}

TEST_P(PackedStack, TakesAnyExpertInABufferOfTheLargestSize) {
  GuardedStack stack = random_stack(backend().memory, 128, 256, 0);
  const GuardedMatrix buffer(backend().memory, 1, 5 * 128 * 256 * 105 / 100, {}, true);
  solgemm_packed packed = detail::pack(stack.dense(), buffer.data(), 2 * buffer.columns());
  stack.randomise(0, SOLGEMM_BF16, 2, 512);
  stack.matrix.upload();
  const solgemm_dense crowded = stack.dense(0);
  ASSERT_EQ(solgemm_pack_expert(&crowded, &packed, 0), SOLGEMM_OK) << solgemm_last_error();
  EXPECT_TRUE(unpacks_to(packed, stack));
}

TEST_P(PackedStack, ALayerReadsEachExpertsOwnSpill) {
  ExpertsOperands operands(backend().memory,
                           packed(ExpertsCase{.tokens = 40, .hidden = 136, .intermediate = 72}));
  std::vector<GuardedMatrix> spills;
  for (GuardedStack* stack : {&operands.gate_up, &operands.down}) {
    for (const int expert : {1, 3}) {
      stack->randomise(expert, SOLGEMM_BF16, 9, 400);
      stack->matrix.upload();
      const solgemm_packed& view = *stack->matrices().packed;
      const size_t bytes = internal::packed::expert_spill_size(stack->dense(expert), view, expert);
      ASSERT_GT(bytes, 0);
      spills.emplace_back(backend().memory, 1, bytes / 2, common::Layout{}, true);
      internal::packed::pack_expert(stack->dense(expert), view, expert, bytes_of(spills.back()));
    }
  }
  EXPECT_TRUE(is_right(backend(), operands));
}

SOLGEMM_TEST_ON_ALL(PackedStack);

}  // namespace
}  // namespace solgemm::test
