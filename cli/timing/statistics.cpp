#include "timing/statistics.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace solgemm::cli {
namespace {

constexpr double kZ95 = 1.96;

// With fewer, even the whole range holds the median less than 95% of the time.
constexpr size_t kFewestForInterval = 6;

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double geometric_mean(std::span<const double> values) {
  double log_sum = 0;
  for (const double value : values) log_sum += std::log(value);
  return std::exp(log_sum / static_cast<double>(values.size()));
}

std::optional<Ratio::Interval> Ratio::interval_95() const {
  if (!log_error) return std::nullopt;
  const double spread = std::exp(kZ95 * *log_error);
  return Interval{.low = value / spread, .high = value * spread};
}

Ratio paired_ratio(std::span<const double> numerators, std::span<const double> denominators) {
  std::vector<double> ratios(numerators.size());
  std::ranges::transform(numerators, denominators, ratios.begin(), std::divides{});
  std::ranges::sort(ratios);
  Ratio ratio{.value = median(ratios), .log_error = std::nullopt};
  if (ratios.size() >= kFewestForInterval) {
    // McKean and Schrader's estimate, from the order statistics that bracket the median.
    const auto count = static_cast<double>(ratios.size());
    const auto rank = std::lround((count + 1 - (kZ95 * std::sqrt(count))) / 2);
    ratio.log_error = std::log(ratios[ratios.size() - rank] / ratios[rank - 1]) / (2 * kZ95);
  }
  return ratio;
}

Ratio combine(std::span<const Ratio> ratios) {
  std::vector<double> values;
  double variance = 0;
  bool has_errors = true;
  for (const Ratio& ratio : ratios) {
    values.push_back(ratio.value);
    variance += std::pow(ratio.log_error.value_or(0), 2);
    has_errors = has_errors && ratio.log_error.has_value();
  }
  Ratio mean{.value = geometric_mean(values), .log_error = std::nullopt};
  if (has_errors) mean.log_error = std::sqrt(variance) / static_cast<double>(ratios.size());
  return mean;
}

}  // namespace solgemm::cli
