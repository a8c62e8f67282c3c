#include "experts/operands.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "common/sampling.h"
#include "cpu/numbers.h"
#include "solgemm/solgemm.hpp"
#include "support/reference.h"

namespace solgemm::test {
namespace {

// What one check covers.
constexpr int64_t kMostProducts = 20'000'000;
constexpr int64_t kFewestTokens = 3;

constexpr double kOfFp32Sums = 1e-4;
double rounding_of(solgemm_dtype dtype) { return dtype == SOLGEMM_F16 ? 0x1p-11 : 0x1p-8; }

int64_t id_words(const ExpertsCase& spec) { return spec.wide_ids ? 4 : 2; }
int64_t weight_words(const ExpertsCase& spec) { return spec.wide_weights ? 2 : 1; }

GuardedMatrix words(Memory memory, const ExpertsCase& spec, int64_t count) {
  return {memory, 1, count, {}, spec.outer_guards};
}

int64_t scratch_words(const ExpertsCase& spec) {
  const InputStack down(spec.experts, {nullptr, spec.hidden, spec.intermediate});
  return static_cast<int64_t>(experts_scratch_size(spec.tokens, spec.top_k, down) + 1) / 2;
}

solgemm_slots slots_of(const ExpertsCase& spec, const GuardedMatrix& values, int64_t value_words,
                       int64_t first_token) {
  const int64_t token_stride = spec.slots_by_column ? 1 : spec.top_k;
  return {values.data() + (first_token * token_stride * value_words), token_stride,
          spec.slots_by_column ? spec.tokens : 1};
}

// A wide id may have an expert's number in its low half.
int64_t unused_id(const ExpertsCase& spec, uint64_t random) {
  const std::array<int64_t, 6> ids{-1,        spec.experts,     INT32_MAX,
                                   INT32_MIN, int64_t{1} << 32, INT64_MIN};
  return ids.at(random % (spec.wide_ids ? 6 : 4));
}

double activated(solgemm_activation activation, double gate, double up) {
  switch (activation) {
    case SOLGEMM_SILU:
      return up * gate / (1 + std::exp(-gate));
    case SOLGEMM_GELU:
      return up * gate * (1 + std::erf(gate / std::numbers::sqrt2)) / 2;
    case SOLGEMM_GELU_TANH:
      return up * gate *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                            (gate + (0.044715 * gate * gate * gate)))) /
             2;
    default:
      return up > 0 ? up * up : 0;
  }
}

struct Dot {
  double sum = 0;
  double squares = 0;  // of its terms
};

Dot dot(std::span<const double> values, std::span<const uint16_t> row, solgemm_dtype dtype) {
  const std::vector<double> weights = decode(row, dtype);
  Dot result;
  for (size_t i = 0; i < values.size(); ++i) {
    const double term = values[i] * weights[i];
    result.sum += term;
    result.squares += term * term;
  }
  return result;
}

}  // namespace

ExpertsOperands::ExpertsOperands(Memory memory, const ExpertsCase& spec)
    : spec_(spec),
      x(memory, spec.tokens, spec.hidden, {.padding = spec.padding}, spec.outer_guards),
      gate_up(stack_of(memory, spec.experts, spec.gate_up_rows(), spec.hidden, spec.padding,
                       spec.gap_rows, spec.outer_guards)),
      down(stack_of(memory, spec.experts, spec.hidden, spec.intermediate, spec.padding,
                    spec.gap_rows, spec.outer_guards)),
      ids(words(memory, spec, spec.tokens * spec.top_k * id_words(spec))),
      weights(words(memory, spec, spec.tokens * spec.top_k * weight_words(spec))),
      scratch(words(memory, spec, scratch_words(spec))),
      y(memory, spec.tokens, spec.hidden, {.padding = 2 * spec.padding}, spec.outer_guards),
      preactivations(memory, spec.keeps_preactivations ? spec.tokens * spec.top_k : 0,
                     spec.gate_up_rows(), {}, spec.outer_guards) {
  draw_slots();
  draw_tokens_and_experts();
  for (const GuardedMatrix* input : {&x, &gate_up.matrix, &down.matrix, &ids, &weights}) {
    input->upload();
  }
  if (spec.packs_gate_up) gate_up.packed.emplace(gate_up.dense(), spec.outer_guards);
  if (spec.packs_down) down.packed.emplace(down.dense(), spec.outer_guards);
  reset_outputs();
}

void ExpertsOperands::draw_slots() {
  std::mt19937_64 random(spec_.seed);
  const uint64_t favourite = random();
  for (int64_t slot = 0; slot < spec_.tokens * spec_.top_k; ++slot) {
    uint64_t choices = spec_.routes == Routes::kEven ? spec_.experts : 1;
    if (spec_.routes == Routes::kSkewed) choices += spec_.experts >> random() % 8;
    const auto expert = static_cast<int64_t>((favourite / 2 + random() % choices) % spec_.experts);
    const bool is_unused = std::cmp_less(random() % 100, spec_.unused_percent);
    const uint16_t weight =
        is_unused ? GuardedMatrix::kGuard : random_element(random(), 0.5F, spec_.dtype);
    const float extra_bits = spec_.wide_weights ? 1.0003F : 1;
    ids_.push_back(is_unused ? unused_id(spec_, random()) : expert);
    weights_.push_back(internal::to_float(weight, spec_.dtype) * extra_bits);

    const int64_t place =
        spec_.slots_by_column ? (slot % spec_.top_k * spec_.tokens) + (slot / spec_.top_k) : slot;
    std::memcpy(&ids.row(0)[place * id_words(spec_)], &ids_.back(), 2 * id_words(spec_));
    std::memcpy(&weights.row(0)[place * weight_words(spec_)],
                spec_.wide_weights ? static_cast<const void*>(&weights_.back()) : &weight,
                2 * weight_words(spec_));
  }
}

void ExpertsOperands::draw_tokens_and_experts() {
  std::set<int64_t> tokens;
  std::set<int64_t> experts;
  for (int64_t slot = 0; slot < std::ssize(ids_); ++slot) {
    if (!is_used(slot)) continue;
    tokens.insert(slot / spec_.top_k);
    experts.insert(ids_[slot]);
  }
  for (const int64_t token : tokens) {
    uint64_t place = common::scramble(spec_.seed) + (token * spec_.hidden);
    for (uint16_t& element : x.row(token)) element = random_element(place++, 1, spec_.dtype);
  }
  for (const int64_t expert : experts) {
    gate_up.randomise(expert, spec_.dtype, (2 * spec_.seed) + 1);
    down.randomise(expert, spec_.dtype, (2 * spec_.seed) + 2);
  }
}

solgemm_experts_args ExpertsOperands::args(int64_t first, int64_t tokens) const {
  return {.struct_size = sizeof(solgemm_experts_args),
          .backend = x.memory().backend(),
          .dtype = spec_.dtype,
          .tokens = tokens,
          .top_k = spec_.top_k,
          .experts = spec_.experts,
          .hidden = spec_.hidden,
          .intermediate = spec_.intermediate,
          .x = x.data() + (first * x.stride()),
          .ldx = x.stride(),
          .y = y.data() + (first * y.stride()),
          .ldy = y.stride(),
          .gate_up = gate_up.matrices(),
          .down = down.matrices(),
          .ids = slots_of(spec_, ids, id_words(spec_), first),
          .weights = slots_of(spec_, weights, weight_words(spec_), first),
          .id_type = spec_.wide_ids ? SOLGEMM_IDS_I64 : SOLGEMM_IDS_I32,
          .weight_type = spec_.wide_weights ? SOLGEMM_WEIGHTS_F32 : SOLGEMM_WEIGHTS_AS_INPUT,
          .activation = spec_.activation,
          .reserved = 0,
          .scratch = scratch.data(),
          .scratch_bytes = static_cast<size_t>(2 * scratch.columns()),
          .stream = nullptr,
          .plan = nullptr,
          .sm_limit = 0,
          .preactivations = spec_.keeps_preactivations ? preactivations.data() : nullptr};
}

void ExpertsOperands::reset_outputs() {
  scratch.reset();
  y.reset();
  preactivations.reset();
}

// The layer rounds three times: the activated values, each slot's result, and the sum. The first of
// these errors are independent, so they add up as squares.
testing::AssertionResult ExpertsOperands::check_token(int64_t token) const {
  constexpr double kDeviations = 4;
  const double rounding = rounding_of(spec_.dtype);
  const std::vector<double> input = decode(x.row(token), spec_.dtype);
  std::vector<double> sums(spec_.hidden);
  std::vector<double> bounds(spec_.hidden);
  std::vector<double> inner(spec_.intermediate);
  for (int64_t slot = token * spec_.top_k; slot < (token + 1) * spec_.top_k; ++slot) {
    if (!is_used(slot)) continue;
    const auto product = [&](int64_t row) {
      return dot(input, gate_up.row(ids_[slot], row), spec_.dtype).sum;
    };
    for (int64_t i = 0; i < spec_.intermediate; ++i) {
      inner[i] = activated(spec_.activation, product(i),
                           product(spec_.gate_up_rows() - spec_.intermediate + i));
    }
    for (int64_t i = 0; i < spec_.hidden; ++i) {
      const auto [sum, squares] = dot(inner, down.row(ids_[slot], i), spec_.dtype);
      sums[i] += weights_[slot] * sum;
      bounds[i] +=
          std::abs(weights_[slot]) *
          ((rounding * (std::abs(sum) + (kDeviations * std::sqrt(squares)))) + kOfFp32Sums);
    }
  }
  for (int64_t i = 0; i < spec_.hidden; ++i) {
    const double actual = decode(y.row(token)[i], spec_.dtype);
    if (std::abs(actual - sums[i]) <= bounds[i] + (rounding * std::abs(sums[i]))) continue;
    return testing::AssertionFailure()
           << "y[" << token << "][" << i << "] is " << actual << ", not " << sums[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ExpertsOperands::check_preactivations() const {
  std::vector<int64_t> slots(preactivations.rows());
  std::iota(slots.begin(), slots.end(), 0);
  std::erase_if(slots, [&](int64_t slot) { return !is_used(slot); });
  std::ranges::sort(slots, {}, [&](int64_t slot) { return std::pair(ids_[slot], slot); });
  if (std::ranges::count(preactivations.image(), GuardedMatrix::kGuard) !=
      std::ssize(preactivations.image()) - (std::ssize(slots) * preactivations.columns())) {
    return testing::AssertionFailure() << "too many or too few preactivations were written";
  }
  const int64_t products = spec_.hidden * spec_.gate_up_rows();
  for (const int64_t place :
       common::sampled_rows(std::ssize(slots), kFewestTokens + (kMostProducts / products))) {
    const std::vector<double> input = decode(x.row(slots[place] / spec_.top_k), spec_.dtype);
    for (int64_t i = 0; i < spec_.gate_up_rows(); ++i) {
      const double sum = dot(input, gate_up.row(ids_[slots[place]], i), spec_.dtype).sum;
      const double actual = decode(preactivations.row(place)[i], spec_.dtype);
      if (std::abs(actual - sum) <= (rounding_of(spec_.dtype) * std::abs(sum)) + kOfFp32Sums)
        continue;
      return testing::AssertionFailure()
             << "preactivations[" << place << "][" << i << "] is " << actual << ", not " << sum;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ExpertsOperands::check() {
  y.download();
  scratch.download();
  preactivations.download();
  if (!y.guards_intact() || !scratch.guards_intact()) {
    return testing::AssertionFailure() << "a guard of y or of the scratch was written";
  }
  for (const GuardedMatrix* input : {&x, &gate_up.matrix, &down.matrix, &ids, &weights}) {
    if (!input->unchanged()) return testing::AssertionFailure() << "an input was written";
  }
  const int64_t products = 1 + (4 * spec_.top_k * spec_.hidden * spec_.intermediate);
  for (const int64_t token :
       common::sampled_rows(spec_.tokens, kFewestTokens + (kMostProducts / products))) {
    if (testing::AssertionResult result = check_token(token); !result) return result;
  }
  if (testing::AssertionResult result = check_preactivations(); !result) return result;
  const auto is_finite = [&](uint16_t bits) { return std::isfinite(decode(bits, spec_.dtype)); };
  if (std::ranges::all_of(y.elements(), is_finite)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "some of y is not finite";
}

}  // namespace solgemm::test
