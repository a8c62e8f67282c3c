#include "experts/case.h"

#include <algorithm>
#include <initializer_list>
#include <random>

namespace solgemm::test {
namespace {

ExpertsCase drawn(std::mt19937_64& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const auto one_of = [&](std::initializer_list<int64_t> values) {
    return values.begin()[below(std::ssize(values))];
  };
  const auto near = [&](std::initializer_list<int64_t> edges, int64_t step) {
    const int64_t edge = one_of(edges);
    return std::max(step, edge + (step * (below(5) - 2)));
  };
  const auto side = [&] { return near({8, 32, 64, 128, 192, 256, 512, 768, 1024, 2048}, 8); };
  ExpertsCase spec{.tokens = near({1, 8, 16, 32, 64, 128, 256, 600, 2100}, 1),
                   .top_k = one_of({1, 2, 2, 3, 4, 6, 8, 10, 11, 16}),
                   .experts = one_of({1, 2, 3, 8, 8, 33, 60, 128, 129, 512, 1000, 1024}),
                   .hidden = side(),
                   .intermediate = side(),
                   .activation = static_cast<solgemm_activation>(below(4)),
                   .dtype = below(4) == 0 ? SOLGEMM_F16 : SOLGEMM_BF16,
                   .routes = static_cast<Routes>(below(3)),
                   .unused_percent = static_cast<int>(one_of({0, 0, 0, 10, 50, 90})),
                   .wide_ids = below(2) == 0,
                   .wide_weights = below(2) == 0,
                   .slots_by_column = below(3) == 0,
                   .padding = one_of({0, 0, 8, 24}),
                   .gap_rows = one_of({0, 0, 0, 0, 8, 3})};
  if (spec.dtype == SOLGEMM_BF16 && below(3) != 0) {
    spec.packs_gate_up = below(5) != 0;
    spec.packs_down = below(5) != 0;
  }
  return spec;
}

}  // namespace

ExpertsCase random_experts_case(uint64_t seed, int64_t most_products) {
  constexpr int64_t kProductsPerWeight = 40;  // what it costs to make and pack one
  std::mt19937_64 random(seed);
  while (true) {
    ExpertsCase spec = drawn(random);
    spec.seed = seed;
    spec.keeps_preactivations = seed % 3 == 0 && spec.activation != SOLGEMM_RELU2;
    const int64_t uses = (spec.tokens * spec.top_k) + (kProductsPerWeight * spec.experts);
    if (uses * 3 * spec.hidden * spec.intermediate <= most_products) return spec;
  }
}

std::ostream& operator<<(std::ostream& out, const ExpertsCase& spec) {
  return out << "{tokens " << spec.tokens << ", top_k " << spec.top_k << ", experts "
             << spec.experts << ", hidden " << spec.hidden << ", intermediate " << spec.intermediate
             << ", activation " << spec.activation << ", dtype " << spec.dtype << ", routes "
             << static_cast<int>(spec.routes) << ", packed " << spec.packs_gate_up
             << spec.packs_down << ", seed " << spec.seed << "}";
}

}  // namespace solgemm::test
