#include "support/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace solgemm::test {
namespace {

constexpr double kEpsilon = std::numeric_limits<float>::epsilon();

struct Format {
  int fraction_bits;
  int exponent_bias;
};

Format format_of(solgemm_dtype dtype) {
  return dtype == SOLGEMM_F16 ? Format{10, 15} : Format{7, 127};
}

std::vector<double> all_values(Format format) {
  std::vector<double> values(1 << 16);
  const int one = 1 << format.fraction_bits;
  for (int bits = 0; bits < 0x8000; ++bits) {
    const int exponent = bits / one;
    const int fraction = bits % one;
    double value = std::ldexp(exponent == 0 ? fraction : one + fraction,
                              std::max(exponent, 1) - format.exponent_bias - format.fraction_bits);
    if (exponent == 2 * format.exponent_bias + 1) value = fraction == 0 ? INFINITY : NAN;
    values[bits] = value;
    values[bits + 0x8000] = -value;
  }
  return values;
}

const std::vector<double>& values_of(solgemm_dtype dtype) {
  static const std::vector<double> f16 = all_values(format_of(SOLGEMM_F16));
  static const std::vector<double> bf16 = all_values(format_of(SOLGEMM_BF16));
  return dtype == SOLGEMM_F16 ? f16 : bf16;
}

}  // namespace

double decode(uint16_t bits, solgemm_dtype dtype) { return values_of(dtype)[bits]; }

std::vector<double> decode(std::span<const uint16_t> row, solgemm_dtype dtype) {
  const std::vector<double>& values = values_of(dtype);
  std::vector<double> decoded(row.size());
  std::ranges::transform(row, decoded.begin(), [&](uint16_t bits) { return values[bits]; });
  return decoded;
}

Expected expected_linear(std::span<const double> token, std::span<const double> weight,
                         double bias) {
  double sum = bias;
  double magnitude = std::abs(bias);
#pragma omp simd reduction(+ : sum, magnitude)
  for (size_t i = 0; i < token.size(); ++i) {
    sum += token[i] * weight[i];
    magnitude += std::abs(token[i] * weight[i]);
  }
  // Tensor cores truncate, so each of k / 16 steps loses up to a unit of a sum near sqrt(k) terms.
  const double epsilons = 8 + std::sqrt(static_cast<double>(token.size())) / 2;
  return {.value = sum, .error = epsilons * kEpsilon * magnitude};
}

Expected expected_swiglu(const Expected& gate, const Expected& up) {
  constexpr double kSteepestSlope = 1.1;  // of silu
  const double silu = gate.value / (1 + std::exp(-gate.value));
  const double silu_error =
      kSteepestSlope * gate.error + (8 + 2 * std::abs(gate.value)) * kEpsilon * std::abs(silu);
  return {.value = silu * up.value,
          .error = silu_error * (std::abs(up.value) + up.error) + std::abs(silu) * up.error};
}

bool matches(uint16_t bits, const Expected& expected, solgemm_dtype dtype) {
  const double actual = decode(bits, dtype);
  if (!std::isfinite(expected.value)) return !std::isfinite(actual);
  const Format format = format_of(dtype);
  const int exponent =
      std::max(std::ilogb(std::abs(expected.value) + expected.error), 1 - format.exponent_bias);
  const double half_unit = std::ldexp(0.5, exponent - format.fraction_bits);
  return std::abs(actual - expected.value) <= half_unit + expected.error;
}

}  // namespace solgemm::test
