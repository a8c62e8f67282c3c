// The library's own search and model, for timings.py to call through ctypes.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <exception>
#include <sstream>
#include <vector>

#include "plan/hopper/cost.h"
#include "plan/planner.h"
#include "timings_format.h"

namespace solgemm::refit {

namespace hopper = internal::hopper;

// Every plan of a file, in its order.
struct TimedPlans {
  std::vector<hopper::Work> work;
  std::vector<int> ranks;  // in the built planner's order, from 0; -1 if it does not offer the plan

  explicit TimedPlans(const char* text) {
    std::istringstream lines(text);
    std::string line;
    std::getline(lines, line);
    const internal::Gpu gpu = gpu_of(Json::parse(line));
    while (std::getline(lines, line)) add(Json::parse(line), gpu);
  }

 private:
  void add(const Json& line, const internal::Gpu& gpu) {
    const internal::Shape shape = cli::shape_of(case_of(line));
    const std::vector<internal::Plan> offered = ranked_plans(shape, gpu, gpu.tuned_kernel);
    for (const Json& row : line.at("plans")) {
      const internal::Plan plan = plan_of(row, shape, gpu);
      const auto found = std::ranges::find(offered, plan);
      work.push_back(hopper::work_of(plan, shape, gpu));
      ranks.push_back(found == offered.end() ? -1 : static_cast<int>(found - offered.begin()));
    }
  }
};

extern "C" {

int count_constants() { return sizeof(hopper::Constants) / sizeof(double); }

// Null, with the cause in `error`, if the text is not a file of timings.
TimedPlans* open_plans(const char* text, char* error, size_t error_bytes) {
  try {
    return new TimedPlans(text);
  } catch (const std::exception& failure) {
    std::snprintf(error, error_bytes, "%s", failure.what());
    return nullptr;
  }
}

void close_plans(TimedPlans* plans) { delete plans; }

void rank_plans(const TimedPlans* plans, int* ranks) { std::ranges::copy(plans->ranks, ranks); }

void model_plans(const TimedPlans* plans, const double* values, double* ns) {
  hopper::Constants constants{};
  std::memcpy(&constants, values, sizeof constants);
  std::ranges::transform(plans->work, ns,
                         [&](const hopper::Work& work) { return ns_of(work, constants); });
}
}

}  // namespace solgemm::refit
