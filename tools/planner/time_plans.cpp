// Times Hopper's plans for the cases on standard input, and writes a file of timings to standard
// output, a line at a time. refit.py runs it.
#include <algorithm>
#include <exception>
#include <iostream>
#include <numeric>
#include <vector>

#include "cuda_backend.h"
#include "gpu/card.h"
#include "gpu/our_calls.h"
#include "peers/peers.h"
#include "plan/hopper/cost.h"
#include "plan/planning.h"
#include "plan/validate.h"
#include "sm_limit.h"
#include "timing/statistics.h"
#include "timings_format.h"

namespace solgemm::refit {
namespace {

using internal::Plan;

// Who goes on to a round, and how long it may take.
struct Round {
  double reach;  // times the fastest, by the round before or by the model
  size_t fewest;
  size_t most;
  double budget_us;  // for one call of each contender
  int most_iterations;
};

constexpr std::array kRounds{Round{1.4, 12, 200, 30e3, 1}, Round{1.15, 6, 36, 6e3, 3},
                             Round{1.06, 4, 8, 6e3, 9}};

// With the moving of its operands and the flush.
double turn_us(const cli::Case& problem, double modelled_us) {
  constexpr double kFlushUs = 75;
  constexpr double kElementsMovedPerUs = 0.7e6;
  const auto elements = static_cast<double>((problem.weight_rows() + problem.m) * problem.k);
  return kFlushUs + (elements / kElementsMovedPerUs) + modelled_us;
}

// Three rounds, each of fewer plans and more calls, so that noise does not pick the fastest.
class Race {
 public:
  // The first `pinned` contenders run in every round.
  Race(std::vector<cli::Contender> contenders, std::vector<double> modelled_us, size_t pinned)
      : contenders_(std::move(contenders)),
        latest_us_(std::move(modelled_us)),
        samples_(contenders_.size()),
        running_(contenders_.size()),
        pinned_(pinned) {
    std::iota(running_.begin(), running_.end(), 0);
  }

  void run(cli::Timer& timer, const cli::Case& problem, const cli::Operands& operands) {
    constexpr int kCalls = 2;  // a kernel is faster after itself than after another
    constexpr double kIterationsUs = 3e3;
    const double turn = turn_us(problem, std::ranges::min(latest_us_));
    for (const Round& round : kRounds) {
      keep(std::clamp(static_cast<size_t>(round.budget_us / turn), round.fewest, round.most),
           round.reach);
      std::vector<cli::Contender> field;
      field.reserve(running_.size());
      for (const size_t i : running_) field.push_back(contenders_[i]);
      const int iterations = std::clamp(static_cast<int>(kIterationsUs / turn),
                                        (round.most_iterations + 2) / 3, round.most_iterations);
      add(timer.time(problem, operands, field, {.warmups = 0, .iterations = iterations}, kCalls));
    }
  }

  // Empty if the model kept it out of the first round.
  [[nodiscard]] const std::vector<double>& samples(size_t i) const { return samples_[i]; }

 private:
  void keep(size_t most, double reach) {
    const auto latest = [&](size_t i) { return latest_us_[i]; };
    const double limit = reach * latest(std::ranges::min(running_, {}, latest));
    std::ranges::sort(running_.begin() + pinned_, running_.end(), {}, latest);
    while (running_.size() > pinned_ &&
           (running_.size() > pinned_ + most || latest(running_.back()) > limit)) {
      running_.pop_back();
    }
  }

  // The clock drifts between rounds, so the earlier samples are scaled to this round's.
  void add(const std::vector<cli::Timing>& timings) {
    std::vector<double> drifts(timings.size());
    for (size_t i = 0; i < timings.size(); ++i) {
      drifts[i] = timings[i].median_us / latest_us_[running_[i]];
    }
    const double drift = cli::median(drifts);
    for (std::vector<double>& earlier : samples_) {
      for (double& us : earlier) us *= drift;
    }
    for (size_t i = 0; i < timings.size(); ++i) {
      latest_us_[running_[i]] = timings[i].median_us;
      std::ranges::copy(timings[i].samples_us, std::back_inserter(samples_[running_[i]]));
    }
  }

  std::vector<cli::Contender> contenders_;
  std::vector<double> latest_us_;
  std::vector<std::vector<double>> samples_;
  std::vector<size_t> running_;
  size_t pinned_;
};

double rounded(double us) { return std::round(100 * us) / 100; }

class PlanTimer {
 public:
  explicit PlanTimer(const std::vector<cli::Case>& cases)
      : memory_(cli::capacity_for(cases)),
        peers_(cases, cublas_, gpu_),
        timer_(cli::capacity_for(cases), stream_.get()) {
    if (gpu_.tuned_kernel != internal::Kernel::kHopper) {
      throw std::runtime_error("only the Hopper model is fitted, and this GPU does not run it");
    }
    if (!timer_.cupti_refusal().empty()) throw std::runtime_error(timer_.cupti_refusal());
  }

  [[nodiscard]] Json card() const {
    Json card{{"name", cli::Card().describe(gpu_, cublas_.version()).name},
              {"cublas", cublas_.version()}};
    card.update(card_of(gpu_));
    return card;
  }

  // The case's line, with this card's times in place of any others.
  Json timed(Json line, const cli::Case& problem) {
    const internal::Shape shape = cli::shape_of(problem);
    std::vector<Plan> plans = reference_if_it_runs(line, shape);
    const std::vector<Plan> offered = ranked_plans(shape, gpu_, gpu_.tuned_kernel);
    add_new(plans, offered.front());
    const size_t pinned = plans.size();
    for (const Plan& plan : offered) add_new(plans, plan);

    std::vector<cli::Contender> contenders;
    std::vector<double> modelled_us;
    for (const Plan& plan : plans) {
      contenders.push_back({"", cli::launch_under(plan, problem, gpu_)});
      modelled_us.push_back(internal::hopper::modelled_ns(plan, shape, gpu_) / 1e3);
    }
    const cli::Operands operands = memory_.generate(problem, stream_.get());
    Race race(contenders, modelled_us, pinned);
    race.run(timer_, problem, operands);

    line["plans"] = Json::array();
    line["us"] = Json::array();
    for (size_t i = 0; i < plans.size(); ++i) {
      if (race.samples(i).empty()) continue;
      line["plans"].push_back(row_of(plans[i]));
      line["us"].push_back(rounded(cli::median(race.samples(i))));
    }
    if (line.contains("cublas_us")) {
      line["cublas_us"] =
          rounded(line["us"][0].get<double>() * cublas_over(contenders[0], problem, operands));
    }
    return line;
  }

 private:
  // The line forgets a reference that does not suit this card.
  std::vector<Plan> reference_if_it_runs(Json& line, const internal::Shape& shape) const {
    if (!line.contains("reference")) return {};
    const Plan plan = plan_of(line["reference"], shape, gpu_);
    if (broken_rule(plan, shape, gpu_) == nullptr && plan.schedule.ctas <= gpu_.sm_count) {
      return {plan};
    }
    line.erase("reference");
    return {};
  }

  // As `solgemm bench` compares them: in turn, call by call.
  double cublas_over(const cli::Contender& ours, const cli::Case& problem,
                     const cli::Operands& operands) {
    const std::array both{ours, peers_.named(std::string(cli::kCublas), problem, operands, timer_)};
    const auto timings = timer_.time(problem, operands, both, {.warmups = 2, .iterations = 9});
    return timings[1].median_us / timings[0].median_us;
  }

  internal::Gpu gpu_ = internal::current_gpu(internal::kNoSmLimit);
  cli::Stream stream_ = cli::make_stream();
  cli::Cublas cublas_{stream_.get()};
  cli::DeviceOperands memory_;
  cli::Peers peers_;
  cli::ColdTimer timer_;
};

void run() {
  std::vector<Json> lines;
  std::vector<cli::Case> cases;
  for (std::string text; std::getline(std::cin, text);) {
    cases.push_back(case_of(lines.emplace_back(Json::parse(text))));
  }
  PlanTimer timer(cases);
  std::cout << timer.card() << '\n';
  for (size_t i = 0; i < cases.size(); ++i) {
    std::cout << timer.timed(lines[i], cases[i]) << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace solgemm::refit

int main() {
  try {
    solgemm::refit::run();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "solgemm_time_plans: " << error.what() << '\n';
    return 2;
  }
}
