// The packed matrices of a layer's experts, in one buffer. Each lies as a lone one does, but their
// pools are rooms of one shared pool, so that no expert pays for another's exceptions.
#pragma once

#include <cstdint>

#include "formats/packed/decode.h"

namespace solgemm::internal::packed {

// Where the parts of a buffer start, in bytes. With 0 experts it is a lone matrix's buffer.
struct StackLayout {
  Layout matrix;
  int64_t experts = 0;

  [[nodiscard]] constexpr int64_t matrices() const { return experts == 0 ? 1 : experts; }
  // Whole units, so that one tensor map spans all experts.
  [[nodiscard]] constexpr int64_t expert_bytes() const {
    return round_up<int64_t>(matrix.pool(), kUnitBytes);
  }
  // A word: the expert's first vector in the pool. One more follows the last expert's.
  [[nodiscard]] constexpr int64_t room(int64_t expert) const {
    return (experts * expert_bytes()) + (4 * expert);
  }
  [[nodiscard]] constexpr int64_t pool() const {
    return experts == 0 ? matrix.pool() : round_up<int64_t>(room(experts + 1), sizeof(MaskVector));
  }
  [[nodiscard]] constexpr int64_t bytes(int64_t pooled_vectors) const {
    return pool() + (pooled_vectors * int64_t{sizeof(MaskVector)});
  }
};

struct Stack {
  const uint8_t* data = nullptr;
  StackLayout layout;
  uint32_t capacity = 0;  // of its own pool

  [[nodiscard]] constexpr Matrix matrix(int64_t expert = 0) const {
    const int64_t offset = expert * layout.expert_bytes();
    return {data + offset, layout.matrix, layout.pool() - offset, capacity};
  }
};

}  // namespace solgemm::internal::packed
