// The GPU's steps, in the same scratch: sort the slots, two products for each expert, and the sum.
#include "cpu/experts.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/gemm.h"
#include "cpu/numbers.h"

namespace solgemm::internal {
namespace {

using experts::Layer;

int expert_of_slot(const Layer& layer, int slot) {
  const experts::Sizes& sizes = layer.shape;
  return expert_of(layer.ids, slot / sizes.top_k, slot % sizes.top_k, sizes.experts);
}

// Returns where each expert's places end. Each place's token waits in its row of the results.
std::vector<int> sort_slots(const Layer& layer) {
  const experts::Sizes& sizes = layer.shape;
  std::vector<int> next(sizes.experts);
  for (int slot = 0; slot < sizes.slots(); ++slot) {
    const int expert = layer.scratch.places[slot] = expert_of_slot(layer, slot);
    if (expert != experts::kNoExpert) ++next[expert];
  }
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  for (int slot = 0; slot < sizes.slots(); ++slot) {
    int& place = layer.scratch.places[slot];
    if (place == experts::kNoExpert) continue;
    place = next[place]++;
    std::copy_n(static_cast<const uint16_t*>(layer.x.data) + (slot / sizes.top_k * layer.x.stride),
                sizes.hidden, layer.scratch.results + (int64_t{place} * sizes.hidden));
  }
  return next;
}

void run_expert(const Layer& layer, int expert, int64_t first, int64_t end) {
  for (const experts::Product product : {experts::kGateUp, experts::kDown}) {
    Problem problem = layer.problem(product, expert);
    const uint16_t* tokens =
        product == experts::kGateUp ? layer.scratch.results : layer.scratch.activated;
    problem.shape.m = end - first;
    problem.tokens = {tokens + (first * problem.shape.k), problem.shape.k};
    problem.output = static_cast<uint16_t*>(problem.output) + (first * problem.output_stride);
    if (Epilogue& epilogue = problem.shape.epilogue; epilogue.gate_preactivations != nullptr) {
      epilogue.gate_preactivations += first * epilogue.preactivation_stride;
      epilogue.up_preactivations += first * epilogue.preactivation_stride;
    }
    cpu_gemm(problem);
  }
}

void sum_slots(const Layer& layer, int token, std::vector<float>& sums) {
  const experts::LayerShape& shape = layer.shape;
  std::ranges::fill(sums, 0.0F);
  for (int slot = 0; slot < shape.top_k; ++slot) {
    const int64_t place = layer.scratch.places[(token * shape.top_k) + slot];
    if (place < 0) continue;
    const float weight = layer.weights.is_wide
                             ? layer.weights.at<float>(token, slot)
                             : to_float(layer.weights.at<uint16_t>(token, slot), shape.dtype);
    const uint16_t* row = layer.scratch.results + (place * shape.hidden);
    for (int i = 0; i < shape.hidden; ++i) sums[i] += weight * to_float(row[i], shape.dtype);
  }
  std::ranges::transform(sums, layer.y + (token * layer.y_stride),
                         [&](float sum) { return from_float(sum, shape.dtype); });
}

}  // namespace

void cpu_experts(const Layer& layer) {
  std::vector<float> sums(layer.shape.hidden);
  const std::vector<int> ends = sort_slots(layer);
  for (int expert = 0, first = 0; expert < layer.shape.experts; first = ends[expert++]) {
    if (first < ends[expert]) run_expert(layer, expert, first, ends[expert]);
  }
  for (int token = 0; token < layer.shape.tokens; ++token) sum_slots(layer, token, sums);
}

}  // namespace solgemm::internal
