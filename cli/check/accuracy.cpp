#include "check/accuracy.h"

namespace solgemm::cli {

double Comparison::matched_share() const {
  return 1 - (static_cast<double>(outside_tolerance) / static_cast<double>(elements));
}

bool Comparison::within(const Tolerance& tolerance) const {
  return non_finite == 0 && matched_share() >= tolerance.matched_share &&
         worst_error <= tolerance.error_cap;
}

}  // namespace solgemm::cli
