#include "accuracy.h"

#include <algorithm>

namespace solgemm::cli {

double Comparison::matched_share() const {
  return 1 - (static_cast<double>(outside_tolerance) / static_cast<double>(elements));
}

bool Comparison::within(const Tolerance& tolerance) const {
  return non_finite == 0 && matched_share() >= tolerance.matched_share &&
         worst_error <= tolerance.error_cap;
}

Judge::Judge(const Case& problem)
    : tolerance_(problem.tolerance),
      slack_rate_(summation_multiple(problem.k) * kFloatEpsilon),
      smallest_normal_(problem.dtype == SOLGEMM_F16 ? 0x1p-14 : 0x1p-126),
      fraction_bits_(problem.dtype == SOLGEMM_F16 ? 10 : 7) {}

// Tensor cores truncate the running sum every 8 or 16 terms, so its errors add up instead of
// cancelling. On normal inputs that grows as the root of K; the constant covers short sums.
double summation_multiple(int64_t k) { return 8 + (std::sqrt(static_cast<double>(k)) / 2); }

std::vector<int64_t> sampled_rows(int64_t m, int64_t count) {
  std::vector<int64_t> rows(std::min(m, count));
  const int64_t gaps = std::max<int64_t>(std::ssize(rows) - 1, 1);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i * (m - 1) / gaps;
  return rows;
}

}  // namespace solgemm::cli
