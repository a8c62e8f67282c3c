#include "cpu/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/reference.h"

namespace solgemm::test {
namespace {

using internal::from_float;
using internal::to_float;
using Numbers = testing::TestWithParam<solgemm_dtype>;

TEST_P(Numbers, EveryValueWidensExactlyAndComesBack) {
  for (int bits = 0; bits <= 0xffff; ++bits) {
    const float value = to_float(bits, GetParam());
    if (std::isnan(decode(bits, GetParam()))) {
      ASSERT_TRUE(std::isnan(decode(from_float(value, GetParam()), GetParam()))) << bits;
    } else {
      ASSERT_EQ(value, decode(bits, GetParam())) << bits;
      ASSERT_EQ(from_float(value, GetParam()), bits);
    }
  }
}

TEST_P(Numbers, EveryMidpointRoundsToEven) {
  const int infinity = GetParam() == SOLGEMM_F16 ? 0x7c00 : 0x7f80;
  for (int bits = 0; bits < infinity; ++bits) {
    const int lower = bits + 1 == infinity ? bits - 1 : bits;
    const double step = decode(lower + 1, GetParam()) - decode(lower, GetParam());
    const auto midpoint = static_cast<float>(decode(bits, GetParam()) + step / 2);
    ASSERT_EQ(from_float(std::nextafter(midpoint, 0.0F), GetParam()), bits);
    ASSERT_EQ(from_float(midpoint, GetParam()), bits + bits % 2);
    ASSERT_EQ(from_float(std::nextafter(midpoint, INFINITY), GetParam()), bits + 1);
  }
  EXPECT_EQ(from_float(std::numeric_limits<float>::lowest(), GetParam()), 0x8000 | infinity);
}

INSTANTIATE_TEST_SUITE_P(, Numbers, testing::Values(SOLGEMM_F16, SOLGEMM_BF16));

}  // namespace
}  // namespace solgemm::test
