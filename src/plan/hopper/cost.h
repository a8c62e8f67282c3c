// How long a plan would take, to tell the better of two. The plan has its schedule, but of its
// pipeline only the stages' length and whether it drains: the ring is taken to be as deep as fits.
#pragma once

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal::hopper {

// In nanoseconds.
struct Cost {
  double sms;      // the busiest one's work, if DRAM were no limit
  double dram;     // and the other way round
  double exposed;  // what neither hides

  [[nodiscard]] double total() const;
};

// For dense weights, and for packed ones whose K is in parts.
Cost cost_of(const Plan& plan, const Shape& shape, const Gpu& gpu);

// Boxes of K that the ring has room for.
int ring_boxes(const Plan& plan, const Gpu& gpu);

}  // namespace solgemm::internal::hopper
