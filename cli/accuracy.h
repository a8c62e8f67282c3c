// How an output element is judged against a reference. docs/cli.md derives the bound.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "case.h"
#include "host_device.h"

namespace solgemm::cli {

inline constexpr double kFloatEpsilon = 0x1p-23;

// Fills an output before it is written. A NaN in both types.
inline constexpr uint16_t kPoison = 0xffff;

// A dot product by a reference, and the sum of its terms' absolute values.
struct Sum {
  float value;
  float magnitude;
};

// What an element should be before its last rounding, and how far fp32 may have strayed from that.
struct Expected {
  double value;
  double slack;
};

// Has no default values, so that it can live in shared memory: start from `Comparison{}`.
struct Comparison {
  int64_t elements;
  int64_t non_finite;
  int64_t outside_tolerance;
  int64_t outside_bound;
  double worst_error;
  double worst_share;            // of the whole bound
  double worst_summation_share;  // of the slack, once rounding is allowed for
  int64_t worst_index;           // in the output, of the element with the worst share

  SOLGEMM_HOST_DEVICE void merge(const Comparison& other) {
    elements += other.elements;
    non_finite += other.non_finite;
    outside_tolerance += other.outside_tolerance;
    outside_bound += other.outside_bound;
    worst_error = fmax(worst_error, other.worst_error);
    worst_summation_share = fmax(worst_summation_share, other.worst_summation_share);
    if (other.worst_share > worst_share) {
      worst_share = other.worst_share;
      worst_index = other.worst_index;
    }
  }

  [[nodiscard]] double matched_share() const;
  [[nodiscard]] bool within(const Tolerance& tolerance) const;
  [[nodiscard]] bool within_bound() const { return non_finite == 0 && outside_bound == 0; }
};

class Judge {
 public:
  explicit Judge(const Case& problem);

  [[nodiscard]] SOLGEMM_HOST_DEVICE Expected linear(Sum sum, double bias = 0) const {
    return {.value = sum.value + bias, .slack = slack_rate_ * (sum.magnitude + fabs(bias))};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE Expected swiglu(Sum gate_sum, Sum up_sum) const {
    constexpr double kSteepestSilu = 1.1;
    constexpr double kActivationError = 32 * kFloatEpsilon;
    const Expected gate = linear(gate_sum);
    const Expected up = linear(up_sum);
    const double silu = gate.value / (1 + exp(-gate.value));
    const double value = silu * up.value;
    return {.value = value,
            .slack = (kSteepestSilu * gate.slack * (fabs(up.value) + up.slack)) +
                     (fabs(silu) * up.slack) + (kActivationError * fabs(value))};
  }

  [[nodiscard]] SOLGEMM_HOST_DEVICE Comparison compare(double actual, Expected expected,
                                                       int64_t index) const {
    Comparison one{};
    one.elements = 1;
    const double error = fabs(actual - expected.value);
    if (!std::isfinite(error)) {
      one.non_finite = one.outside_tolerance = one.outside_bound = 1;
      return one;
    }
    // The official reference has the output's type.
    const double step = spacing(fabs(expected.value));
    const double rounded = rint(expected.value / step) * step;
    const double tolerated = tolerance_.absolute + (tolerance_.relative * fabs(rounded));
    one.outside_tolerance = fabs(actual - rounded) > tolerated ? 1 : 0;

    const double rounding = spacing(fabs(expected.value) + expected.slack) / 2;
    one.outside_bound = error > rounding + expected.slack ? 1 : 0;
    one.worst_error = error;
    one.worst_share = error / (rounding + expected.slack);
    one.worst_summation_share = error > rounding ? (error - rounding) / expected.slack : 0;
    one.worst_index = index;
    return one;
  }

 private:
  // Between neighbouring values of the output's type.
  [[nodiscard]] SOLGEMM_HOST_DEVICE double spacing(double magnitude) const {
    return ldexp(1.0, ilogb(fmax(magnitude, smallest_normal_)) - fraction_bits_);
  }

  Tolerance tolerance_;
  double slack_rate_;
  double smallest_normal_;
  int fraction_bits_;
};

// The bound allows this multiple of fp32's epsilon times the sum of |a||b|.
double summation_multiple(int64_t k);

// Up to `count` rows out of m, spread evenly, with the first and the last.
std::vector<int64_t> sampled_rows(int64_t m, int64_t count);

}  // namespace solgemm::cli
