// Found before the library's header of this name, which is in assembly.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "blackwell/emulator/builtins.h"

namespace solgemm::internal {

template <typename Element>
inline constexpr bool kIsBf16 = std::is_same_v<Element, __nv_bfloat16>;

inline float to_float(float value) { return value; }

template <typename Element>
uint32_t round_pair(float low, float high) {
  return std::bit_cast<uint32_t>(std::array{Element(low), Element(high)});
}

template <typename Result>
void store_if(bool wanted, Result* target, float value) {
  if (wanted) *target = Result(value);
}

}  // namespace solgemm::internal
