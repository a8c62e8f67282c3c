// How an output element is judged against a reference.
#pragma once

#include <cmath>
#include <cstdint>

#include "cases/case.h"
#include "common/bound.h"
#include "host_device.h"

namespace solgemm::cli {

using common::Expected;

// Each byte of an output before it is written. That makes a NaN in every type.
inline constexpr uint8_t kPoison = 0xff;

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

// The bound, and SOL-ExecBench's tolerance.
class Judge : public common::Bound {
 public:
  explicit Judge(const Case& problem) : Bound(problem), tolerance_(problem.tolerance) {}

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

    const double half_step = rounding(expected);
    one.outside_bound = admits(actual, expected) ? 0 : 1;
    one.worst_error = error;
    one.worst_share = error / (half_step + expected.slack);
    one.worst_summation_share = error > half_step ? (error - half_step) / expected.slack : 0;
    one.worst_index = index;
    return one;
  }

 private:
  Tolerance tolerance_;
};

}  // namespace solgemm::cli
