#pragma once

#include <string>
#include <vector>

#include "gpu/launch.h"
#include "planner.h"

namespace solgemm::cli {

// The ways in which the library can compute one case. All must give the same bits.
class OurCalls {
 public:
  // An empty `forced_plan` leaves the choice to the library.
  OurCalls(const Case& problem, const Operands& operands, const internal::Gpu& gpu,
           const std::string& forced_plan);

  [[nodiscard]] std::string plan_name() const { return internal::plan_name(plan_); }

  [[nodiscard]] Contender as_asked() const;
  [[nodiscard]] Contender with_constant_weights() const;
  [[nodiscard]] Contender with_dense_weights() const;
  [[nodiscard]] Contender on_one_row() const;
  // Of the same kernel, the default first.
  [[nodiscard]] std::vector<Contender> under_every_plan() const;

 private:
  [[nodiscard]] Launch under(const internal::Plan& plan, const Case& problem) const;
  [[nodiscard]] Launch on_the_same_kernel(const Case& problem) const;

  Case problem_;
  internal::Gpu gpu_;
  bool forced_;
  internal::Plan plan_;
};

}  // namespace solgemm::cli
