#include "support/case.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <random>

namespace solgemm::common {

std::ostream& operator<<(std::ostream& out, const Case& spec) {
  out << "m=" << spec.m << " n=" << spec.n << " k=" << spec.k << ' ' << name_of(spec.dtype) << ' '
      << (spec.gated() ? name_of(spec.epilogue) : "linear")
      << (spec.two_weights ? " of two weights" : "") << (spec.with_bias ? " bias" : "")
      << (spec.with_preactivations ? " preactivations" : "")
      << (spec.up_preactivations_first ? " apart" : "") << (spec.f32_output ? " to fp32" : "");
  if (spec.packed) {
    out << " packed{" << spec.exceptions.scattered << ", " << spec.exceptions.bunched << ", "
        << spec.exceptions.period << '}';
  }
  for (const auto& [name, layout] : {std::pair{"a", spec.a},
                                     {"b", spec.b},
                                     {"b_up", spec.b_up},
                                     {"c", spec.c},
                                     {"preactivations", spec.preactivations}}) {
    if (layout == Layout{}) continue;
    out << ' ' << name << "{padding " << layout.padding << ", offset " << layout.offset << '}';
  }
  return out << " seed=" << spec.seed;
}

}  // namespace solgemm::common

namespace solgemm::test {
namespace {

// Draws straight from the engine: the standard's distributions differ between libraries.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t end) { return static_cast<int64_t>(engine_() % end); }
  bool one_in(int64_t odds) { return below(odds) == 0; }

  template <typename Value, size_t kCount>
  Value among(const std::array<Value, kCount>& values) {
    return values[below(kCount)];
  }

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

// A linear call drops those that need a gate.
struct Options {
  solgemm_dtype dtype;
  solgemm_epilogue epilogue;
  bool two_weights = false;
  bool with_bias = false;
  bool with_preactivations = false;
  bool f32_output = false;

  [[nodiscard]] Case applied_to(Case spec) const {
    spec.dtype = dtype;
    spec.epilogue = epilogue;
    spec.two_weights = two_weights && spec.gated();
    spec.with_bias = with_bias;
    spec.with_preactivations = with_preactivations && spec.gated();
    spec.up_preactivations_first = spec.with_preactivations && two_weights;
    spec.f32_output = f32_output;
    return spec;
  }
};

constexpr Options kVariants[] = {
    {SOLGEMM_F16, SOLGEMM_LINEAR},
    {.dtype = SOLGEMM_F16, .epilogue = SOLGEMM_SWIGLU, .with_bias = true},
    {.dtype = SOLGEMM_F16, .epilogue = SOLGEMM_GEGLU, .two_weights = true, .f32_output = true},
    {.dtype = SOLGEMM_F16, .epilogue = SOLGEMM_GEGLU_TANH, .with_preactivations = true},
    {.dtype = SOLGEMM_BF16, .epilogue = SOLGEMM_LINEAR, .with_bias = true},
    {.dtype = SOLGEMM_BF16, .epilogue = SOLGEMM_LINEAR, .f32_output = true},
    {.dtype = SOLGEMM_BF16,
     .epilogue = SOLGEMM_SWIGLU,
     .two_weights = true,
     .with_bias = true,
     .with_preactivations = true},
    {SOLGEMM_BF16, SOLGEMM_GEGLU},
    {.dtype = SOLGEMM_BF16, .epilogue = SOLGEMM_GEGLU_TANH, .two_weights = true}};

}  // namespace

std::vector<Case> variants_of(const Case& spec) {
  std::vector<Case> variants;
  for (const Options& options : kVariants) variants.push_back(options.applied_to(spec));
  return variants;
}

std::vector<Case> every_combination_of(const Case& spec) {
  std::vector<Case> all;
  for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
    for (size_t epilogue = 0; epilogue <= common::kGates.size(); ++epilogue) {
      for (unsigned long bits = 0; bits < 16; ++bits) {
        const std::bitset<4> on(bits);
        const Options options{dtype, static_cast<solgemm_epilogue>(epilogue), on[0], on[1], on[2],
                              on[3]};
        const Case combination = options.applied_to(spec);
        if (std::ranges::find(all, combination) == all.end()) all.push_back(combination);
      }
    }
  }
  return all;
}

Case packed(Case spec) {
  spec.dtype = SOLGEMM_BF16;
  spec.packed = true;
  if (spec.exceptions == Exceptions{}) spec.exceptions = kSomeExceptions;
  return spec;
}

std::vector<Case> packed(const std::vector<Case>& specs) {
  std::vector<Case> all;
  for (const Case& spec : specs) {
    if (spec.dtype == SOLGEMM_BF16) all.push_back(packed(spec));
  }
  return all;
}

Case random_case(uint64_t seed) {
  Dice dice(seed);
  constexpr std::array<std::array<int64_t, 3>, 4> kLargest = {
      {{300, 600, 600}, {2500, 300, 150}, {40, 20000, 140}, {70, 200, 4500}}};
  const auto [m, n, k] = kLargest[dice.one_in(3) ? 1 + dice.below(3) : 0];
  Case spec{.m = dice.size(m),
            .n = dice.size(n),
            .k = dice.size(k),
            .bias_offset = dice.below(8),
            .up_allocated_first = dice.one_in(2),
            .flags = dice.one_in(2) ? uint32_t{SOLGEMM_CONSTANT_WEIGHTS} : 0,
            .seed = seed};
  const Options options{.dtype = dice.one_in(2) ? SOLGEMM_F16 : SOLGEMM_BF16,
                        .epilogue = dice.one_in(2) ? SOLGEMM_LINEAR : dice.among(common::kGates),
                        .two_weights = dice.one_in(2),
                        .with_bias = dice.one_in(2),
                        .with_preactivations = dice.one_in(3),
                        .f32_output = dice.one_in(4)};
  spec = options.applied_to(spec);
  if (dice.one_in(3)) {  // the sizes of real layers, which have paths of their own
    spec.n += -spec.n & 7;
    spec.k += -spec.k & 63;
  }
  for (Layout* input : {&spec.a, &spec.b, &spec.b_up}) {
    *input = dice.layout(spec.k, seed % 2 == 0 || dice.one_in(4));
  }
  spec.c = dice.layout(spec.n, dice.one_in(2));
  spec.up_preactivations_first = spec.with_preactivations && dice.one_in(2);
  spec.preactivations = dice.layout(2 * spec.n, dice.one_in(2));
  return spec;
}

Case random_packed_case(uint64_t seed) {
  constexpr std::array kShares{0.0F, 0.0003F, 0.01F, 0.1F, 0.5F, 1.0F};
  Dice dice(~seed);
  Case spec = packed(random_case(seed));
  spec.exceptions = {.scattered = dice.among(kShares),
                     .bunched = dice.among(kShares),
                     .period = 2 + dice.below(100)};
  return spec;
}

}  // namespace solgemm::test
