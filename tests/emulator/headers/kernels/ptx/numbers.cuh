// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "emulator/builtins.h"

namespace solgemm::internal {

template <typename Element>
inline constexpr bool kIsBf16 = std::is_same_v<Element, __nv_bfloat16>;

inline float to_float(__half value) { return value; }
inline float to_float(__nv_bfloat16 value) { return value; }

template <typename Element>
[[gnu::noinline]] uint32_t round_pair(float low, float high) {
  return std::bit_cast<uint32_t>(std::array{Element(low), Element(high)});
}

template <typename Result>
[[gnu::noinline]] void store_if(bool wanted, Result* target, float value) {
  if (wanted) *target = Result(value);
}

}  // namespace solgemm::internal
