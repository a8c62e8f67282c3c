#include "support/operands.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/parallel.h"
#include "common/sampling.h"
#include "cpu/numbers.h"

namespace solgemm::test {
namespace {

using common::Bound;
using common::Expected;
using common::parallel_for;
using common::scramble;

constexpr int64_t kMostProducts = 1'000'000'000;
constexpr int64_t kProductsWorthThreads = 100'000'000;
constexpr int64_t kElementsWorthThreads = 4'000'000;

// Zero, or far below the row's other weights. In every third row far above them too, where a wrong
// one cannot go unseen.
float exception_factor(int64_t row, uint64_t random) {
  const int distance = 18 + static_cast<int>(random % 16);
  if (random / 16 % 4 == 0) return 0;
  return std::ldexp(1.0F, row % 3 == 0 && random / 64 % 2 == 0 ? distance : -distance);
}

void randomise(GuardedMatrix& matrix, solgemm_dtype dtype, float scale, uint64_t seed,
               const Exceptions& exceptions = {}) {
  const bool has_exceptions = exceptions != Exceptions{};
  parallel_for(matrix.rows(), matrix.extent() > kElementsWorthThreads, [&](int64_t row) {
    const uint64_t first_place = scramble(seed) + (row * matrix.columns()) + 1;
    const std::span<uint16_t> elements = matrix.row(row);
    for (int64_t column = 0; column < matrix.columns(); ++column) {
      const uint64_t random = scramble(first_place + column);
      float magnitude = 0.5F + static_cast<float>(random >> 48) * (1.5F / 65536);
      if (has_exceptions && exceptions.include(row, column, random >> 16)) {
        magnitude *= exception_factor(row, random);
      }
      elements[column] = internal::from_float(magnitude * scale, dtype) | (random & 0x8000);
    }
  });
}

// The bound is for sums of many like terms. Where a few exceptions outweigh the rest of a row, each
// truncating step can lose a unit of them.
bool is_dominated_by_a_few(std::span<const double> weights) {
  double total = 0;
  double largest = 0;
  for (const double weight : weights) {
    total += std::abs(weight);
    largest = std::max(largest, std::abs(weight));
  }
  return 16 * total < largest * static_cast<double>(weights.size());
}

int64_t up_rows(const Case& spec) { return spec.two_weights ? spec.n : 0; }

GuardedMatrix output_of(Memory memory, const Case& spec) {
  const int64_t words = spec.output_element_bytes() / 2;
  return {memory,
          spec.m,
          words * spec.n,
          {.padding = words * spec.c.padding, .offset = words * spec.c.offset},
          spec.outer_guards};
}

// `actual` takes a row and a column; `expected` a place among the compared rows, and a column.
template <typename Actual, typename Wanted>
testing::AssertionResult check_values(const char* name, const Case& spec,
                                      std::span<const int64_t> rows, const Actual& actual,
                                      const Wanted& expected) {
  const Bound bound(spec);
  testing::AssertionResult wrong = testing::AssertionFailure();
  int64_t count = 0;
  for (int64_t column = 0; column < spec.n; ++column) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (bound.admits(actual(rows[i], column), expected(i, column)) || count++ > 0) continue;
      wrong << name << "[" << rows[i] << "][" << column << "] is " << actual(rows[i], column)
            << ", not " << expected(i, column).value;
    }
  }
  if (count != 0) return wrong << "; " << count << " of " << rows.size() * spec.n << " are wrong";
  for (int64_t row = 0; std::ssize(rows) < spec.m && row < spec.m; ++row) {
    for (int64_t column = 0; column < spec.n; ++column) {
      if (!std::isfinite(actual(row, column))) {
        return wrong << name << "[" << row << "][" << column << "] is not finite";
      }
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

Operands::Operands(Memory memory, const Case& spec)
    : a(memory, spec.m, spec.k, spec.a, spec.outer_guards),
      b(memory, spec.weight_rows() - up_rows(spec), spec.k, spec.b, spec.outer_guards),
      b_up(memory, up_rows(spec), spec.k, spec.b_up, spec.outer_guards),
      bias(memory, 1, spec.weight_rows(), {.offset = spec.bias_offset}, spec.outer_guards),
      c(output_of(memory, spec)),
      preactivations(memory, spec.m, spec.with_preactivations ? spec.weight_rows() : 0,
                     spec.with_preactivations ? spec.preactivations : Layout{}, spec.outer_guards),
      spec_(spec) {
  if (b_up.rows() != 0 && spec.up_allocated_first) std::swap(b, b_up);
  const float weight_scale = 1 / std::sqrt(static_cast<float>(spec.k + 1));
  randomise(a, spec.dtype, 1, 4 * spec.seed);
  randomise(b, spec.dtype, weight_scale, 4 * spec.seed + 1, spec.exceptions);
  randomise(b_up, spec.dtype, weight_scale, 4 * spec.seed + 2, spec.exceptions);
  randomise(bias, spec.dtype, 1, 4 * spec.seed + 3);
  upload();
  reset_outputs();
}

solgemm_args Operands::dense_args() const {
  solgemm_args args = spec_.args(a.memory().backend());
  args.a = a.data();
  args.lda = a.stride();
  args.b = b.data();
  args.ldb = b.stride();
  args.c = c.data();
  args.ldc = 2 * c.stride() / spec_.output_element_bytes();
  if (spec_.with_bias) args.bias = bias.data();
  if (spec_.two_weights) {
    args.b_up = b_up.data();
    args.ldb_up = b_up.stride();
  }
  redirect_preactivations(args, preactivations.data());
  return args;
}

void Operands::redirect_preactivations(solgemm_args& args, uint16_t* buffer) const {
  if (!spec_.with_preactivations) return;
  args.preactivations = spec_.up_preactivations_first ? buffer + spec_.n : buffer;
  args.up_preactivations = spec_.up_preactivations_first ? buffer : nullptr;
  args.ld_preactivations = preactivations.stride();
}

solgemm_args Operands::args() const {
  solgemm_args args = dense_args();
  if (!spec_.packed) return args;
  args.b = args.b_up = nullptr;
  args.ldb = args.ldb_up = 0;
  args.b_packed = &packed.front().view;
  if (spec_.two_weights) args.b_up_packed = &packed.back().view;
  return args;
}

void Operands::upload() {
  for (const GuardedMatrix* input : {&a, &b, &b_up, &bias}) input->upload();
  packed.clear();
  if (spec_.packed) packed.emplace_back(b, spec_.outer_guards);
  if (spec_.packed && spec_.two_weights) packed.emplace_back(b_up, spec_.outer_guards);
  linear_.clear();
  right_output_.clear();
}

void Operands::reset_outputs() {
  c.reset();
  preactivations.reset();
}

double Operands::result(int64_t row, int64_t column) const {
  if (!spec_.f32_output) return decode(c.row(row)[column], spec_.dtype);
  float value = 0;
  std::memcpy(&value, &c.row(row)[2 * column], sizeof value);
  return value;
}

uint16_t Operands::preactivation(int64_t row, int64_t weight_row) const {
  const int64_t gate_column = spec_.up_preactivations_first ? spec_.n : 0;
  return preactivations.row(row)[(gate_column + weight_row) % (2 * spec_.n)];
}

void Operands::compute_reference() {
  const int64_t row_products = (spec_.weight_rows() + 1) * (spec_.k + 32);
  compared_rows_ =
      common::sampled_rows(spec_.m, std::max<int64_t>(kMostProducts / row_products, 2));
  const int64_t rows = std::ssize(compared_rows_);
  std::vector<std::vector<double>> tokens;
  tokens.reserve(rows);
  for (const int64_t row : compared_rows_) tokens.push_back(decode(a.row(row), spec_.dtype));

  const Bound bound(spec_);
  linear_.resize(spec_.weight_rows() * rows);
  parallel_for(spec_.weight_rows(), rows * row_products > kProductsWorthThreads, [&](int64_t row) {
    const std::vector<double> weight =
        decode(row < b.rows() ? b.row(row) : b_up.row(row - b.rows()), spec_.dtype);
    const double offset = spec_.with_bias ? decode(bias.row(0)[row], spec_.dtype) : 0;
    const bool dominated = spec_.exceptions != Exceptions{} && is_dominated_by_a_few(weight);
    for (int64_t i = 0; i < rows; ++i) {
      const common::Sum sum = common::exact_sum(tokens[i], weight);
      Expected& expected = linear_[(row * rows) + i] = bound.linear(sum, offset);
      // The worst case of any fp32 sum. PlainCalls holds such rows to the dense call's bits.
      if (dominated)
        expected.slack += static_cast<double>(spec_.k) * common::kFloatEpsilon * sum.magnitude;
    }
  });
}

testing::AssertionResult Operands::check_outputs() const {
  if (!c.guards_intact() || !preactivations.guards_intact()) {
    return testing::AssertionFailure() << "a guard of an output was written";
  }
  const Bound bound(spec_);
  const auto linear = [&](int64_t i, int64_t row) {
    return linear_[(row * compared_rows_.size()) + i];
  };
  const testing::AssertionResult right = check_values(
      "c", spec_, compared_rows_, [&](int64_t row, int64_t column) { return result(row, column); },
      [&](int64_t i, int64_t column) -> Expected {
        if (!spec_.gated()) return linear(i, column);
        return bound.gated(linear(i, column), linear(i, spec_.n + column));
      });
  if (!right || !spec_.with_preactivations) return right;
  return check_values(
      "preactivations",
      {.m = spec_.m, .n = spec_.weight_rows(), .k = spec_.k, .dtype = spec_.dtype}, compared_rows_,
      [&](int64_t row, int64_t column) { return decode(preactivation(row, column), spec_.dtype); },
      linear);
}

testing::AssertionResult Operands::check() {
  if (linear_.empty()) compute_reference();
  c.download();
  preactivations.download();
  testing::AssertionResult result = testing::AssertionSuccess();
  if (c.image() != right_output_ || preactivations.image() != right_preactivations_) {
    result = check_outputs();
    if (result) {
      right_output_ = c.image();
      right_preactivations_ = preactivations.image();
    }
  }
  std::vector<const GuardedMatrix*> inputs{&a, &b, &b_up, &bias};
  for (const PackedMatrix& weights : packed) inputs.push_back(&weights.buffer);
  if (!std::ranges::all_of(inputs, &GuardedMatrix::unchanged)) {
    result = testing::AssertionFailure() << "an input was written";
  }
  return result << " in " << spec_;
}

}  // namespace solgemm::test
