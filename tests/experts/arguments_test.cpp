#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "experts/checks.h"
#include "solgemm/solgemm.hpp"

namespace solgemm::test {
namespace {

using Args = solgemm_experts_args;
using ExpertsArguments = BackendTest;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr ExpertsCase kSmall{.tokens = 5,
                             .hidden = 24,
                             .intermediate = 16,
                             .packs_down = true,
                             .keeps_preactivations = true};

const void* moved(const void* data) { return static_cast<const uint16_t*>(data) + 1; }

TEST_P(ExpertsArguments, ABadOneIsRefusedByNameAndNothingIsWritten) {
  std::vector<std::pair<std::string, std::function<void(Args&)>>> faults{
      {"struct_size", [](Args& a) { a.struct_size = 8; }},
      {"backend is 7", [](Args& a) { a.backend = 7; }},
      {"dtype is 7", [](Args& a) { a.dtype = 7; }},
      {"down is packed bf16", [](Args& a) { a.dtype = SOLGEMM_F16; }},
      {"tokens is -1", [](Args& a) { a.tokens = -1; }},
      {"tokens is 1099511627776", [](Args& a) { a.tokens = int64_t{1} << 40; }},
      {"top_k is -1", [](Args& a) { a.top_k = -1; }},
      {"experts is 0", [](Args& a) { a.experts = 0; }},
      {"experts is 1025", [](Args& a) { a.experts = 1025; }},
      {"down", [](Args& a) { a.experts = 3; }},
      {"hidden is 20, not a multiple of 8", [](Args& a) { a.hidden = 20; }},
      {"intermediate is 0", [](Args& a) { a.intermediate = 0; }},
      {"x is null", [](Args& a) { a.x = nullptr; }},
      {"ldx", [](Args& a) { a.ldx = 16; }},
      {"y overlaps x", [](Args& a) { a.x = a.y; }},
      {"y overlaps ids", [](Args& a) { a.ids.data = a.y; }},
      {"scratch overlaps weights", [](Args& a) { a.weights.data = a.scratch; }},
      {"gate_up is null", [](Args& a) { a.gate_up.data = nullptr; }},
      {"gate_up's expert_stride", [](Args& a) { a.gate_up.expert_stride = -8; }},
      {"down's data and packed are both set", [](Args& a) { a.down.data = a.x; }},
      {"ids is null", [](Args& a) { a.ids.data = nullptr; }},
      {"ids", [](Args& a) { a.ids.data = moved(a.ids.data); }},
      {"weights' slot_stride is -1", [](Args& a) { a.weights.slot_stride = -1; }},
      {"id_type is 2", [](Args& a) { a.id_type = 2; }},
      {"weight_type is 2", [](Args& a) { a.weight_type = 2; }},
      {"activation is 4", [](Args& a) { a.activation = 4; }},
      {"reserved is 1", [](Args& a) { a.reserved = 1; }},
      {"scratch is null", [](Args& a) { a.scratch = nullptr; }},
      {"scratch_bytes", [](Args& a) { a.scratch_bytes -= 2; }},
      {"plan", [](Args& a) { a.plan = "hopper-7"; }},
      {"y overlaps preactivations", [](Args& a) { a.preactivations = a.y; }},
      {"has no gate", [](Args& a) { a.activation = SOLGEMM_RELU2; }},
      {"sm_limit is -1", [](Args& a) { a.sm_limit = -1; }}};
  if (backend().on_gpu()) {
    faults.emplace_back("x must start", [](Args& a) { a.x = moved(a.x); });
    faults.emplace_back("ldy must step", [](Args& a) { a.ldy = 25; });
  }
  const ExpertsOperands operands(backend().memory, kSmall);
  for (const auto& [cause, spoil] : faults) {
    Args args = operands.args();
    spoil(args);
    EXPECT_THAT([&] { run_experts(backend(), args); }, ThrowsMessage<Error>(HasSubstr(cause)));
  }
  EXPECT_TRUE(operands.y.unchanged());
  EXPECT_TRUE(operands.scratch.unchanged());
  EXPECT_TRUE(operands.preactivations.unchanged());
  EXPECT_EQ(solgemm_experts(nullptr), SOLGEMM_INVALID_ARGUMENT);
}

SOLGEMM_TEST_ON_ALL(ExpertsArguments);

// Weights that are mapped from a checkpoint start wherever its header ends.
TEST(ExpertsOnTheCpu, TakeRowsAtAnyAddress) {
  ExpertsCase spec = kSmall;
  spec.padding = 1;
  EXPECT_TRUE(is_right(cpu_backend(), spec));
}

TEST(ExpertsScratch, GrowsWithTheSlotsAndNotWithTheExperts) {
  for (const int64_t tokens : {1, 1000, 1'000'000}) {
    const int64_t rows = 2 * tokens * 8 * (2048 + 768);
    const InputStack down(1024, {nullptr, 2048, 768});
    EXPECT_THAT(experts_scratch_size(tokens, 8, down),
                testing::AllOf(testing::Ge(rows), testing::Le((rows * 101 / 100) + 1024)));
  }
}

InputStack view(const GuardedStack& stack) {
  return {stack.experts, {stack.matrix.data(), stack.rows, stack.matrix.columns()}};
}

TEST(CppHeader, PacksAStackAndRunsALayer) {
  const Options options{.backend = SOLGEMM_CPU, .dtype = SOLGEMM_BF16};
  ExpertsOperands own(Memory(SOLGEMM_CPU), {.tokens = 9, .hidden = 24, .intermediate = 16});
  std::vector<std::byte> buffer(packed_stack_size(view(own.down), options));
  const solgemm_packed down = pack_stack(view(own.down), buffer.data(), buffer.size(), options);
  std::vector<uint16_t> unpacked(4 * 24 * 16);
  unpack_expert(down, 3, {unpacked.data(), 24, 16}, options);
  pack_expert({unpacked.data(), 24, 16}, down, 3, options);
  unpack_stack(down, {4, {unpacked.data(), 24, 16}}, options);
  EXPECT_EQ(unpacked, own.down.matrix.elements());

  const auto run = [&](solgemm_activation activation) {
    experts({own.x.data(), 9, 24}, view(own.gate_up), down, {2, own.ids.data(), own.weights.data()},
            activation, {own.y.data(), 9, 24},
            {own.scratch.data(), experts_scratch_size(9, 2, down)}, options);
  };
  run(SOLGEMM_SILU);
  EXPECT_TRUE(own.check());
  EXPECT_THAT([&] { run(SOLGEMM_RELU2); },
              ThrowsMessage<Error>(HasSubstr("gate_up is 32 x 24, expected 16 x 24")));
}

}  // namespace
}  // namespace solgemm::test
