// The 16-bit types on the host, in bit arithmetic that any compiler can vectorise.
#pragma once

#include <bit>
#include <cstdint>

#include "solgemm/solgemm.h"

namespace solgemm::internal {

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float f16_to_float(uint16_t bits) {
  constexpr uint32_t kRebias = (127 - 15) << 23;
  const uint32_t magnitude = bits & 0x7fffU;
  // Masks, not branches. A subnormal is read as 2^-14 * (1 + fraction), less that 2^-14.
  const uint32_t subnormal = magnitude < 0x0400 ? ~0U : 0U;
  const uint32_t not_finite = magnitude >= 0x7c00 ? ~0U : 0U;
  const uint32_t widened =
      (magnitude << 13) + kRebias + (not_finite & kRebias) + (subnormal & (1U << 23));
  const float value = std::bit_cast<float>(widened) -
                      std::bit_cast<float>(subnormal & std::bit_cast<uint32_t>(0x1p-14F));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (bits & 0x8000U) << 16);
}

// Which NaN a sum keeps depends on the order of each addition's operands, which is the compiler's
// to choose. So every NaN is stored as the one that a GPU makes.
inline float with_canonical_nan(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? std::bit_cast<float>(0x7fffffffU) : value;
}

// Drops the low bits, rounding to nearest with ties to even.
inline uint32_t round_off(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : round_off(bits, 16);
}

inline uint16_t float_to_f16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  const auto magnitude = std::bit_cast<float>(bits);
  if (bits > 0x7f800000) return 0x7fff;
  if (magnitude >= 0x1p16F) return sign | 0x7c00;
  if (magnitude >= 0x1p-14F) return sign | round_off(bits - ((127 - 15) << 23), 13);
  // Next to 0.5, floats lie as far apart as fp16's subnormals, so the addition rounds.
  return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F));
}

inline float to_float(uint16_t bits, solgemm_dtype dtype) {
  return dtype == SOLGEMM_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

inline uint16_t from_float(float value, solgemm_dtype dtype) {
  return dtype == SOLGEMM_F16 ? float_to_f16(value) : float_to_bf16(value);
}

}  // namespace solgemm::internal
