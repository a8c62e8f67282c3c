#include "emulator/fragments.h"

#include "emulator/shared_memory.h"

namespace solgemm::test::emulator {
namespace {

struct Operands {
  uint32_t address;
  FourMatrices matrices;
};

using Row = std::array<uint32_t, 4>;

void transpose(const Lanes& lanes, int matrix) {
  const auto word = [&](int lane) -> uint32_t& {
    return operands_of<Operands>(lanes, lane).matrices[matrix];
  };
  uint32_t elements[8][8];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    elements[lane / 4][lane % 4 * 2] = word(lane) & 0xffff;
    elements[lane / 4][(lane % 4 * 2) + 1] = word(lane) >> 16;
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    word(lane) = elements[lane % 4 * 2][lane / 4] | (elements[(lane % 4 * 2) + 1][lane / 4] << 16);
  }
}

// Calls use(word in shared memory, word in a register).
template <typename Use>
void for_each_word(const Lanes& lanes, const Use& use) {
  for (int giver = 0; giver < kWarpLanes; ++giver) {
    Row& row = shared<Row>(operands_of<Operands>(lanes, giver).address);
    for (int i = 0; i < 4; ++i) {
      use(row[i], operands_of<Operands>(lanes, (giver % 8 * 4) + i).matrices[giver / 8]);
    }
  }
}

void load(const Lanes& lanes) {
  drift();  // in which a stage that was freed too soon is overwritten
  for_each_word(lanes, [](uint32_t stored, uint32_t& held) { held = stored; });
}

void store(const Lanes& lanes) {
  for_each_word(lanes, [](uint32_t& stored, uint32_t held) { stored = held; });
}

void transpose_and_store(const Lanes& lanes) {
  for (int matrix = 0; matrix < 4; ++matrix) transpose(lanes, matrix);
  store(lanes);
}

}  // namespace

FourMatrices load_matrices(uint32_t address) {
  Operands operands{address, {}};
  with_whole_warp(load, &operands);
  return operands.matrices;
}

void store_matrices(uint32_t address, const FourMatrices& matrices, bool transposed) {
  Operands operands{address, matrices};
  with_whole_warp(transposed ? transpose_and_store : store, &operands);
}

uint32_t transposed_matrix(uint32_t pair) {
  Operands operands{0, {pair}};
  with_whole_warp([](const Lanes& lanes) { transpose(lanes, 0); }, &operands);
  return operands.matrices[0];
}

}  // namespace solgemm::test::emulator
