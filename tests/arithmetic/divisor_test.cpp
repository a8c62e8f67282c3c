#include "divisor.h"

#include <gtest/gtest.h>

namespace solgemm::internal {
namespace {

void expect_exact(uint32_t dividend, uint32_t value) {
  const auto [quotient, remainder] = Divisor(value).divide(dividend);
  EXPECT_EQ(quotient, dividend / value) << dividend << " / " << value;
  EXPECT_EQ(remainder, dividend % value) << dividend << " % " << value;
}

TEST(Divisor, IsExactAroundItsFirstAndLastMultiples) {
  for (const uint32_t value : {1U, 2U, 3U, 7U, 132U, 641U, 65536U, 65537U, 1U << 31U, UINT32_MAX}) {
    for (const uint32_t multiple : {0U, value, UINT32_MAX / value * value}) {
      for (const uint32_t dividend : {multiple - 1, multiple, multiple + 1}) {
        expect_exact(dividend, value);
      }
    }
  }
}

TEST(Divisor, IsOneByDefault) { EXPECT_EQ(Divisor().divide(UINT32_MAX).quotient, UINT32_MAX); }

}  // namespace
}  // namespace solgemm::internal
