#pragma once

#include <optional>
#include <span>
#include <vector>

namespace solgemm::cli {

// Each needs at least one value.
double median(std::vector<double> values);
double geometric_mean(std::span<const double> values);

// A ratio, with the standard error of its logarithm where there were enough samples to tell.
struct Ratio {
  double value = 1;
  std::optional<double> log_error;

  struct Interval {
    double low;
    double high;
  };
  [[nodiscard]] std::optional<Interval> interval_95() const;
};

// The median of numerators[i] / denominators[i]. Pairing cancels drift that both sides share.
Ratio paired_ratio(std::span<const double> numerators, std::span<const double> denominators);

// The geometric mean of independent ratios.
Ratio combine(std::span<const Ratio> ratios);

}  // namespace solgemm::cli
