#include "support/case.h"

#include <array>
#include <random>

namespace solgemm::test {
namespace {

// Draws straight from the engine: the standard's distributions differ between libraries.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t end) { return static_cast<int64_t>(engine_() % end); }
  bool one_in(int64_t odds) { return below(odds) == 0; }

  int64_t size(int64_t largest) {
    if (one_in(50)) return 0;
    if (one_in(4)) return 1 + below(20);
    if (one_in(2)) return 1 + below(largest);
    const int64_t tile = int64_t{8} << below(5);
    const int64_t edge = tile * (1 + below(1 + largest / tile));
    return edge - 1 + below(3);
  }

  Layout layout(int64_t columns, bool aligned) {
    if (!aligned) return {.padding = one_in(2) ? 0 : below(20), .offset = below(8)};
    return {.padding = (-columns & 7) + 8 * below(3), .offset = 8 * below(16)};
  }

 private:
  std::mt19937_64 engine_;
};

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << "{padding " << layout.padding << ", offset " << layout.offset << '}';
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Case& spec) {
  constexpr std::array kEpilogues = {"linear", "swiglu", "swiglu of two weights"};
  return out << "m=" << spec.m << " n=" << spec.n << " k=" << spec.k
             << (spec.dtype == SOLGEMM_F16 ? " f16 " : " bf16 ")
             << kEpilogues[static_cast<int>(spec.epilogue)] << (spec.with_bias ? " bias" : "")
             << " a" << spec.a << " b" << spec.b << " b_up" << spec.b_up << " c" << spec.c
             << " seed=" << spec.seed;
}

std::vector<Case> variants_of(const Case& spec) {
  std::vector<Case> variants;
  for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
    for (const Epilogue epilogue :
         {Epilogue::kLinear, Epilogue::kSwiglu, Epilogue::kSwigluTwoWeights}) {
      Case& variant = variants.emplace_back(spec);
      variant.dtype = dtype;
      variant.epilogue = epilogue;
      variant.with_bias = variants.size() % 2 == 0;
    }
  }
  return variants;
}

Case random_case(uint64_t seed) {
  Dice dice(seed);
  constexpr std::array<std::array<int64_t, 3>, 4> kLargest = {
      {{300, 600, 600}, {2500, 300, 150}, {40, 20000, 140}, {70, 200, 4500}}};
  const auto [m, n, k] = kLargest[dice.one_in(3) ? 1 + dice.below(3) : 0];
  Case spec{.m = dice.size(m),
            .n = dice.size(n),
            .k = dice.size(k),
            .dtype = dice.one_in(2) ? SOLGEMM_F16 : SOLGEMM_BF16,
            .epilogue = static_cast<Epilogue>(dice.one_in(2) ? 0 : 1 + dice.below(2)),
            .with_bias = dice.one_in(2),
            .bias_offset = dice.below(8),
            .up_allocated_first = dice.one_in(2),
            .flags = dice.one_in(2) ? uint32_t{SOLGEMM_CONSTANT_WEIGHTS} : 0,
            .seed = seed};
  if (dice.one_in(3)) {  // the sizes of real layers, which have paths of their own
    spec.n += -spec.n & 7;
    spec.k += -spec.k & 63;
  }
  for (Layout* input : {&spec.a, &spec.b, &spec.b_up}) {
    *input = dice.layout(spec.k, seed % 2 == 0 || dice.one_in(4));
  }
  spec.c = dice.layout(spec.n, dice.one_in(2));
  return spec;
}

}  // namespace solgemm::test
