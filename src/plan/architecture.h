// An architecture's row: its candidates, cost, rules and launch.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "launch.h"
#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

struct Architecture {
  std::string_view name;
  std::string_view summary;
  // Complete plans that can run, never none. Of those that cost the same, the first is preferred.
  std::vector<Plan> (*candidates)(const Shape&, const Gpu&);
  // A modelled time, in nanoseconds.
  double (*cost)(const Plan&, const Shape&, const Gpu&);
  // The first rule that the plan breaks; null if it can run this shape.
  const char* (*broken_rule)(const Plan&, const Shape&, const Gpu&);
  // The shortlist has this many of the cheapest tiles, and the cheapest tile of each kind: a model
  // may misjudge a whole kind, and a card may fail one.
  size_t shortlisted_tiles;
  int (*kind_of)(const Plan&, const Shape&);
  const Launcher& launcher;
};

const Architecture& architecture_of(Kernel kernel);

}  // namespace solgemm::internal
