#include "experts/checks.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <utility>

#include "cuda_backend.h"
#include "experts/backend.h"
#include "solgemm/solgemm.hpp"

namespace solgemm::test {
namespace {

namespace layers = internal::experts;
using Way = std::pair<std::string, std::function<void()>>;

void add_every_plan(const Backend& backend, const solgemm_experts_args& args,
                    std::vector<Way>& ways) {
  const layers::Layer layer = layers::checked_layer(args);
  const internal::Gpu gpu = internal::current_gpu();
  const internal::Kernel kernel =
      backend.name == "portable" ? internal::Kernel::kPortable : best_kernel(layer.shape, gpu);
  for (layers::LayerPlan plan : candidate_plans(layer.shape, gpu, kernel)) {
    // The widths take turns to spread all tokens, those of the busier experts, and none.
    const int mean = layer.shape.slots() / layer.shape.experts;
    const std::array most_gathered{0, mean, layers::kAllGathered};
    if (kernel == internal::Kernel::kHopper) {
      plan.most_gathered = most_gathered.at((plan.variant + args.tokens) % most_gathered.size());
    }
    ways.emplace_back(plan_name(plan) + " gathering " + std::to_string(plan.most_gathered),
                      [=] { layers::launch(layer, plan, gpu); });
  }
}

std::vector<Way> other_ways(const Backend& backend, const ExpertsOperands& operands,
                            solgemm_experts_args args) {
  std::vector<Way> ways{{"the default plan", [=] { run_experts(backend, args); }}};
  if (backend.on_gpu() && args.tokens > 0) add_every_plan(backend, args, ways);
  args.sm_limit = 1;
  ways.emplace_back("one SM", [=] { run_experts(backend, args); });
  if (operands.gate_up.packed || operands.down.packed) {
    args.sm_limit = 0;
    args.gate_up = operands.gate_up.dense_matrices();
    args.down = operands.down.dense_matrices();
    ways.emplace_back("dense", [=] { run_experts(backend, args); });
  }
  return ways;
}

}  // namespace

void run_experts(const Backend& backend, solgemm_experts_args args) {
  if (backend.name == "portable" && args.plan == nullptr) args.plan = "portable";
  experts(args);
}

testing::AssertionResult is_right(const Backend& backend, ExpertsOperands& operands) {
  operands.reset_outputs();
  run_experts(backend, operands.args());
  return operands.check() << " in " << operands.spec();
}

testing::AssertionResult is_right(const Backend& backend, const ExpertsCase& spec) {
  ExpertsOperands operands(backend.memory, spec);
  return is_right(backend, operands);
}

testing::AssertionResult is_right_in_every_way(const Backend& backend, const ExpertsCase& spec) {
  ExpertsOperands operands(backend.memory, spec);
  if (testing::AssertionResult result = is_right(backend, operands); !result) return result;
  const std::vector<uint16_t> expected = operands.y.image();
  const std::vector<uint16_t> kept = operands.preactivations.image();
  std::vector calls{operands.args()};
  if (spec.keeps_preactivations) calls.emplace_back(operands.args()).preactivations = nullptr;
  for (const solgemm_experts_args& args : calls) {
    const bool keeps = args.preactivations != nullptr;
    for (const auto& [name, run] : other_ways(backend, operands, args)) {
      operands.reset_outputs();
      run();
      operands.y.download();
      operands.scratch.download();
      operands.preactivations.download();
      if (operands.y.image() != expected || (keeps && operands.preactivations.image() != kept) ||
          !operands.scratch.guards_intact()) {
        return testing::AssertionFailure() << name << (keeps ? " with preactivations" : "")
                                           << " has other bits, or wrote a guard, in " << spec;
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_batch_invariant(const Backend& backend, const ExpertsCase& spec,
                                            const std::vector<int64_t>& batches) {
  ExpertsOperands operands(backend.memory, spec);
  if (testing::AssertionResult result = is_right(backend, operands); !result) return result;
  const GuardedMatrix whole = operands.y;
  for (const int64_t tokens : batches) {
    for (const int64_t first : {int64_t{0}, (spec.tokens - tokens) / 2, spec.tokens - tokens}) {
      operands.reset_outputs();
      run_experts(backend, operands.args(first, tokens));
      operands.y.download();
      for (int64_t token = first; token < first + tokens; ++token) {
        if (std::ranges::equal(operands.y.row(token), whole.row(token))) continue;
        return testing::AssertionFailure()
               << "token " << token << " has other bits among " << tokens << " in " << spec;
      }
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace solgemm::test
