// A mixture-of-experts layer to test, and how its tokens are routed.
#pragma once

#include <cstdint>
#include <ostream>

#include "solgemm/solgemm.h"

namespace solgemm::test {

enum class Routes : uint8_t { kEven, kSkewed, kAllToOneExpert };

struct ExpertsCase {
  int64_t tokens = 0;
  int64_t top_k = 2;
  int64_t experts = 4;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  solgemm_activation activation = SOLGEMM_SILU;
  solgemm_dtype dtype = SOLGEMM_BF16;
  Routes routes = Routes::kEven;  // an id may repeat within a token
  int unused_percent = 0;         // of the slots, whose ids name no expert
  bool packs_gate_up = false;
  bool packs_down = false;
  bool wide_ids = false;
  bool wide_weights = true;
  bool slots_by_column = false;
  bool keeps_preactivations = false;
  int64_t padding = 0;   // after each row of x, y and the weights
  int64_t gap_rows = 0;  // after each expert
  bool outer_guards = true;
  uint64_t seed = 0;

  [[nodiscard]] int64_t gate_up_rows() const {
    return activation == SOLGEMM_RELU2 ? intermediate : 2 * intermediate;
  }
};

inline ExpertsCase packed(ExpertsCase spec) {
  spec.packs_gate_up = spec.packs_down = true;
  return spec;
}

// Sizes cluster around the kernels' edges. A layer has at most about so many products.
ExpertsCase random_experts_case(uint64_t seed, int64_t most_products);

std::ostream& operator<<(std::ostream& out, const ExpertsCase& spec);

}  // namespace solgemm::test
