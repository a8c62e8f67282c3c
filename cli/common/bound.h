// The right answer in fp64, and how far a correct kernel may be from it. Shares no arithmetic with
// the library. docs/cli.md explains the bound.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "common/case.h"
#include "host_device.h"

namespace solgemm::common {

inline constexpr double kFloatEpsilon = 0x1p-23;

// A dot product by a reference, and the sum of its terms' absolute values.
struct Sum {
  double value;
  double magnitude;
};

// What an element should be before its last rounding, and how far fp32 may have strayed from that.
struct Expected {
  double value;
  double slack;
};

inline Sum exact_sum(std::span<const double> token, std::span<const double> weight) {
  double value = 0;
  double magnitude = 0;
#ifndef __CUDACC__
#pragma omp simd reduction(+ : value, magnitude)
#endif
  for (size_t i = 0; i < token.size(); ++i) {
    value += token[i] * weight[i];
    magnitude += std::abs(token[i] * weight[i]);
  }
  return {.value = value, .magnitude = magnitude};
}

// The bound allows this multiple of fp32's epsilon times the sum of |a||b|. Tensor cores truncate
// the running sum every 8 or 16 terms, so its errors add up instead of cancelling. Where no few
// products outweigh the rest, that grows as the root of K; the constant covers short sums.
inline double summation_multiple(int64_t k) { return 8 + (std::sqrt(static_cast<double>(k)) / 2); }

class Bound {
 public:
  explicit Bound(const Case& spec)
      : epilogue_(spec.epilogue), slack_rate_(summation_multiple(spec.k) * kFloatEpsilon) {
    if (spec.f32_output) return;
    fraction_bits_ = spec.dtype == SOLGEMM_F16 ? 10 : 7;
    if (spec.dtype == SOLGEMM_F16) smallest_normal_ = 0x1p-14;
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE Expected linear(Sum sum, double bias = 0) const {
    return {.value = sum.value + bias, .slack = slack_rate_ * (sum.magnitude + fabs(bias))};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE Expected gated(Expected gate, Expected up) const {
    const Activation activation = activation_of(gate.value);
    const double relative = fmin(8 + (2 * fabs(gate.value)), 32.0) * kFloatEpsilon;
    const double own_error = (relative * fabs(activation.value)) + activation.absolute_error;
    return {.value = activation.value * up.value,
            .slack = (activation.steepest_slope * gate.slack * (fabs(up.value) + up.slack)) +
                     (fabs(activation.value) * up.slack) + (own_error * fabs(up.value))};
  }

  // Between neighbouring values of the output's type.
  [[nodiscard]] SOLGEMM_HOST_DEVICE double spacing(double magnitude) const {
    return ldexp(1.0, ilogb(fmax(magnitude, smallest_normal_)) - fraction_bits_);
  }

  // The most that the last rounding adds.
  [[nodiscard]] SOLGEMM_HOST_DEVICE double rounding(Expected expected) const {
    return spacing(fabs(expected.value) + expected.slack) / 2;
  }

  // Where the right value is not finite, `actual` must not be either.
  [[nodiscard]] SOLGEMM_HOST_DEVICE bool admits(double actual, Expected expected) const {
    if (!std::isfinite(expected.value)) return !std::isfinite(actual);
    return fabs(actual - expected.value) <= rounding(expected) + expected.slack;
  }

 private:
  struct Activation {
    double value;
    double steepest_slope;
    double absolute_error;
  };

  [[nodiscard]] SOLGEMM_HOST_DEVICE Activation activation_of(double x) const {
    if (epilogue_ == SOLGEMM_SWIGLU) return {x / (1 + exp(-x)), 1.1, 0};
    if (epilogue_ == SOLGEMM_GEGLU) {
      constexpr double kDistributionError = 3e-7;
      return {x * erfc(-x / sqrt(2.0)) / 2, 1.13, kDistributionError * fabs(x)};
    }
    return {x * (1 + tanh(sqrt(2 / M_PI) * (x + (0.044715 * x * x * x)))) / 2, 1.13, 0};
  }

  solgemm_epilogue epilogue_;
  double slack_rate_;
  double smallest_normal_ = 0x1p-126;
  int fraction_bits_ = 23;
};

}  // namespace solgemm::common
