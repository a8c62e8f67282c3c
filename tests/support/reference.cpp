#include "support/reference.h"

#include <algorithm>
#include <cmath>

namespace solgemm::test {
namespace {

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

}  // namespace solgemm::test
