// For smooth maxima: in the root of a sum of powers, the largest time decides, and the others count
// as they near it.
#pragma once

#include <cmath>

namespace solgemm::internal {

constexpr double fourth_power(double x) { return (x * x) * (x * x); }
constexpr double eighth_power(double x) { return fourth_power(x * x); }

inline double fourth_root(double x) { return std::sqrt(std::sqrt(x)); }
inline double eighth_root(double x) { return std::sqrt(fourth_root(x)); }

}  // namespace solgemm::internal
