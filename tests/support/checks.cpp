#include "support/checks.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <random>
#include <vector>

#include "common/parallel.h"
#include "support/plain_calls.h"

namespace solgemm::test {
namespace {

// Gathers failures, from any thread, into one result that shows the first few.
class Tally {
 public:
  void add(const testing::AssertionResult& result) {
    const std::scoped_lock lock(mutex_);
    ++total_;
    if (!result && ++failed_ <= kShown) text_ += std::string("\n  ") + result.message();
  }

  [[nodiscard]] testing::AssertionResult result() const {
    return testing::AssertionResult(failed_ == 0 && total_ > 0)
           << failed_ << " of " << total_ << " failed" << text_;
  }

 private:
  static constexpr int kShown = 12;
  std::mutex mutex_;
  int total_ = 0;
  int failed_ = 0;
  std::string text_;
};

bool is_empty(const solgemm_args& args) { return args.m == 0 || args.n == 0; }

// Every small batch, one of each multiple of 8 tokens that a tile can have, and a few large ones.
bool is_in_spread(int64_t m) { return m <= 17 || (m <= 264 ? m % 8 == m / 8 % 8 : m % 257 == 0); }

template <typename Check>
testing::AssertionResult under_every_plan(const Backend& backend, const Operands& operands,
                                          const Check& check) {
  Tally tally;
  for (const std::string& plan : backend.plans(operands.args())) {
    try {
      tally.add(check(plan));
    } catch (const std::exception& error) {
      return testing::AssertionFailure() << error.what() << " under " << plan;
    }
  }
  return tally.result();
}

testing::AssertionResult is_right_and_agrees(const Backend& backend, Operands& operands,
                                             const PlainCalls& plain, const std::string& plan) {
  if (testing::AssertionResult right = is_right(backend, operands, plan); !right) return right;
  return plain.agree_with(operands) << " under " << (plan.empty() ? "the default plan" : plan);
}

}  // namespace

testing::AssertionResult is_right(const Backend& backend, Operands& operands,
                                  const std::string& plan) {
  solgemm_args args = operands.args();
  if (!plan.empty()) args.plan = plan.c_str();
  operands.reset_outputs();
  backend.run(args);
  testing::AssertionResult result = operands.check();
  if (result || is_empty(args)) return result;
  return result << " under " << (plan.empty() ? backend.plans(args).front() : plan);
}

testing::AssertionResult is_right(const Backend& backend, const Case& spec) {
  Operands operands(backend.memory, spec);
  return is_right(backend, operands);
}

testing::AssertionResult is_right_under_every_plan(const Backend& backend, Operands& operands) {
  return under_every_plan(backend, operands, [&](const std::string& plan) {
    return is_right(backend, operands, plan);
  });
}

testing::AssertionResult is_right_under_every_plan(const Backend& backend, const Case& spec) {
  Operands operands(backend.memory, spec);
  return is_right_under_every_plan(backend, operands);
}

testing::AssertionResult has_the_plain_bits(const Backend& backend, Operands& operands,
                                            const std::string& plan) {
  return is_right_and_agrees(backend, operands, PlainCalls(backend, operands), plan);
}

testing::AssertionResult has_the_plain_bits_under_every_plan(const Backend& backend,
                                                             const Case& spec) {
  Operands operands(backend.memory, spec);
  const PlainCalls plain(backend, operands);
  return under_every_plan(backend, operands, [&](const std::string& plan) {
    return is_right_and_agrees(backend, operands, plain, plan);
  });
}

testing::AssertionResult random_cases_are_right(const Backend& backend, uint64_t first_seed,
                                                int64_t count, Case (*case_of)(uint64_t)) {
  Tally tally;
  common::parallel_for(count, true, [&](int64_t i) {
    const Case spec = case_of(first_seed + i);
    std::string plan;
    try {
      Operands operands(backend.memory, spec);
      std::mt19937_64 random(~spec.seed);
      if (!is_empty(operands.args()) && random() % 4 != 0) {
        const std::vector<std::string> plans = backend.plans(operands.args());
        plan = plans[random() % plans.size()];
      }
      tally.add(has_the_plain_bits(backend, operands, plan));
    } catch (const std::exception& error) {
      tally.add(testing::AssertionFailure() << error.what() << " in " << spec << ' ' << plan);
    }
  });
  return tally.result();
}

testing::AssertionResult is_batch_invariant(const Backend& backend, const Case& spec,
                                            const std::vector<int64_t>& sizes) {
  Operands whole(backend.memory, spec);
  if (testing::AssertionResult right = has_the_plain_bits(backend, whole); !right) return right;

  const auto output = backend.memory.allocate(whole.c.extent());
  const auto preactivations = backend.memory.allocate(whole.preactivations.extent());
  const auto batch = [&](int64_t first_row, int64_t m) {
    solgemm_args args = whole.args();
    args.m = m;
    args.a = whole.a.data() + first_row * whole.a.stride();
    args.c = output.get();
    whole.redirect_preactivations(args, preactivations.get());
    return args;
  };
  Tally tally;
  const auto compare = [&](solgemm_args args, int64_t first_row, const std::string& plan) {
    args.plan = plan.c_str();
    std::vector outputs{std::pair{output.get(), &whole.c}};
    if (spec.with_preactivations) outputs.emplace_back(preactivations.get(), &whole.preactivations);
    for (const auto& [part, all] : outputs) {
      backend.memory.fill_with_nan(part, args.m * all->columns());
    }
    backend.run(args);
    for (const auto& [part, all] : outputs) {
      const uint16_t* expected = all->data() + first_row * all->columns();
      tally.add(
          testing::AssertionResult(backend.memory.equal(part, expected, args.m * all->columns()))
          << "m=" << args.m << " from row " << first_row << " under " << plan);
    }
  };

  std::vector<std::string> defaults = {""};
  for (int64_t m = 1; m <= spec.m; ++m) defaults.push_back(backend.plans(batch(0, m)).front());
  defaults.emplace_back();

  std::mt19937_64 random(spec.seed);
  for (int64_t m = 1; m <= spec.m; ++m) {
    if (!sizes.empty() && std::ranges::find(sizes, m) == sizes.end()) continue;
    if (defaults[m] != defaults[m - 1] || defaults[m] != defaults[m + 1]) {
      compare(batch(0, m), 0, defaults[m]);
    }
    if (sizes.empty() && !is_in_spread(m)) continue;
    const auto first_row = static_cast<int64_t>(random() % (spec.m - m + 1));
    const solgemm_args args = batch(first_row, m);
    for (const std::string& plan : backend.plans(args)) compare(args, first_row, plan);
  }
  return tally.result() << "\nto match the whole batch under " << defaults[spec.m] << " in "
                        << spec;
}

}  // namespace solgemm::test
