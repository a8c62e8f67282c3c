#pragma once

#include <string>
#include <vector>

#include "gpu/launch.h"
#include "plan/planner.h"
#include "runner.h"

namespace solgemm::cli {

// Under any plan that can run the case, whether or not the search offers it.
Launch launch_under(const internal::Plan& plan, const Case& problem, const internal::Gpu& gpu);

// The ways in which the library can compute one case. All must give the same bits.
class OurCalls {
 public:
  // With no plan forced or left out, the choice is the library's.
  OurCalls(const Case& problem, const Operands& operands, const internal::Gpu& gpu,
           const Settings& settings);

  [[nodiscard]] std::string plan_name() const { return internal::plan_name(plan_); }
  [[nodiscard]] std::string one_row_plan_name() const { return internal::plan_name(one_row_plan_); }

  [[nodiscard]] Contender as_asked() const;
  [[nodiscard]] Contender with_constant_weights() const;
  [[nodiscard]] Contender with_dense_weights() const;
  [[nodiscard]] Contender on_one_row() const;
  // Of the same kernel, the default first.
  [[nodiscard]] std::vector<Contender> under_every_plan() const;

 private:
  [[nodiscard]] Launch under(const internal::Plan& plan, const Case& problem) const {
    return launch_under(plan, problem, gpu_);
  }
  [[nodiscard]] internal::Plan on_the_same_kernel(const Case& problem) const;

  Case problem_;
  internal::Gpu gpu_;
  std::vector<std::string> without_;
  bool forced_;
  internal::Plan plan_;
  internal::Plan one_row_plan_;
};

}  // namespace solgemm::cli
