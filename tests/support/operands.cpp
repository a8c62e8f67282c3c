#include "support/operands.h"

#include <algorithm>
#include <cmath>

#include "cpu/numbers.h"
#include "support/parallel.h"

namespace solgemm::test {
namespace {

constexpr int64_t kMostProducts = 1'000'000'000;
constexpr int64_t kProductsWorthThreads = 100'000'000;
constexpr int64_t kElementsWorthThreads = 4'000'000;

// SplitMix64's output function: any element's value follows from its place alone.
uint64_t scramble(uint64_t x) {
  x *= 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

void randomise(GuardedMatrix& matrix, solgemm_dtype dtype, float scale, uint64_t seed) {
  parallel_for(matrix.rows(), matrix.extent() > kElementsWorthThreads, [&](int64_t row) {
    uint64_t place = scramble(seed) + row * matrix.columns();
    for (uint16_t& element : matrix.row(row)) {
      const uint64_t random = scramble(++place);
      const float magnitude = 0.5F + static_cast<float>(random >> 48) * (1.5F / 65536);
      element = internal::from_float(magnitude * scale, dtype) | (random & 0x8000);
    }
  });
}

int64_t weight_rows(const Case& spec) {
  return spec.epilogue == Epilogue::kLinear ? spec.n : 2 * spec.n;
}

int64_t up_rows(const Case& spec) {
  return spec.epilogue == Epilogue::kSwigluTwoWeights ? spec.n : 0;
}

}  // namespace

Operands::Operands(Memory memory, const Case& spec)
    : a(memory, spec.m, spec.k, spec.a, spec.outer_guards),
      b(memory, weight_rows(spec) - up_rows(spec), spec.k, spec.b, spec.outer_guards),
      b_up(memory, up_rows(spec), spec.k, spec.b_up, spec.outer_guards),
      bias(memory, 1, weight_rows(spec), {.offset = spec.bias_offset}, spec.outer_guards),
      c(memory, spec.m, spec.n, spec.c, spec.outer_guards),
      backend_(memory.backend()),
      spec_(spec) {
  if (b_up.rows() != 0 && spec.up_allocated_first) std::swap(b, b_up);
  const float weight_scale = 1 / std::sqrt(static_cast<float>(spec.k + 1));
  randomise(a, spec.dtype, 1, 4 * spec.seed);
  randomise(b, spec.dtype, weight_scale, 4 * spec.seed + 1);
  randomise(b_up, spec.dtype, weight_scale, 4 * spec.seed + 2);
  randomise(bias, spec.dtype, 1, 4 * spec.seed + 3);
  upload();
  c.upload();
}

solgemm_args Operands::args() const {
  solgemm_args args{};
  args.struct_size = sizeof args;
  args.backend = backend_;
  args.dtype = spec_.dtype;
  args.epilogue = spec_.epilogue == Epilogue::kLinear ? SOLGEMM_LINEAR : SOLGEMM_SWIGLU;
  args.flags = spec_.flags;
  args.m = spec_.m;
  args.n = spec_.n;
  args.k = spec_.k;
  args.a = a.data();
  args.lda = a.stride();
  args.b = b.data();
  args.ldb = b.stride();
  args.c = c.data();
  args.ldc = c.stride();
  if (spec_.with_bias) args.bias = bias.data();
  if (spec_.epilogue == Epilogue::kSwigluTwoWeights) {
    args.b_up = b_up.data();
    args.ldb_up = b_up.stride();
  }
  return args;
}

void Operands::upload() {
  for (const GuardedMatrix* input : {&a, &b, &b_up, &bias}) input->upload();
  reference_.clear();
  right_output_.clear();
}

void Operands::compute_reference() {
  const int64_t row_products = (weight_rows(spec_) + 1) * (spec_.k + 32);
  const int64_t rows = std::min(spec_.m, std::max<int64_t>(kMostProducts / row_products, 2));
  compared_rows_.clear();
  std::vector<std::vector<double>> tokens;
  for (int64_t i = 0; i < rows; ++i) {
    compared_rows_.push_back(i == 0 ? 0 : i * (spec_.m - 1) / (rows - 1));
    tokens.push_back(decode(a.row(compared_rows_.back()), spec_.dtype));
  }
  const auto linear_column = [&](int64_t row, const auto& use) {
    const std::vector<double> weight =
        decode(row < b.rows() ? b.row(row) : b_up.row(row - b.rows()), spec_.dtype);
    const double offset = spec_.with_bias ? decode(bias.row(0)[row], spec_.dtype) : 0;
    for (int64_t i = 0; i < rows; ++i) use(i, expected_linear(tokens[i], weight, offset));
  };
  reference_.resize(spec_.n * rows);
  parallel_for(spec_.n, rows * row_products > kProductsWorthThreads, [&](int64_t column) {
    Expected* results = reference_.data() + column * rows;
    linear_column(column, [&](int64_t i, Expected linear) { results[i] = linear; });
    if (spec_.epilogue == Epilogue::kLinear) return;
    linear_column(spec_.n + column,
                  [&](int64_t i, Expected up) { results[i] = expected_swiglu(results[i], up); });
  });
}

testing::AssertionResult Operands::check_values() const {
  const int64_t rows = std::ssize(compared_rows_);
  const auto wrong = [&](int64_t i) {
    return !matches(c.row(compared_rows_[i % rows])[i / rows], reference_[i], spec_.dtype);
  };
  int64_t first_wrong = 0;
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(reference_); ++i) {
    if (wrong(i) && count++ == 0) first_wrong = i;
  }
  if (count != 0) {
    const int64_t row = compared_rows_[first_wrong % rows];
    const int64_t column = first_wrong / rows;
    const uint16_t bits = c.row(row)[column];
    return testing::AssertionFailure()
           << count << " of " << reference_.size() << " are wrong; c[" << row << "][" << column
           << "] is " << decode(bits, spec_.dtype)
           << (bits == GuardedMatrix::kGuard ? " (never written)" : "") << ", not "
           << reference_[first_wrong].value;
  }
  const uint16_t exponent = spec_.dtype == SOLGEMM_F16 ? 0x7c00 : 0x7f80;
  for (int64_t row = 0; rows < spec_.m && row < spec_.m; ++row) {
    if (std::ranges::any_of(c.row(row), [&](uint16_t bits) { return (~bits & exponent) == 0; })) {
      return testing::AssertionFailure() << "row " << row << " is not all finite";
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Operands::check() {
  if (reference_.empty()) compute_reference();
  c.download();
  testing::AssertionResult result = testing::AssertionSuccess();
  if (c.image() != right_output_) {
    result = c.guards_intact() ? check_values()
                               : testing::AssertionFailure() << "a guard of c was written";
    if (result) right_output_ = c.image();
  }
  for (const GuardedMatrix* input : {&a, &b, &b_up, &bias}) {
    if (!input->unchanged()) result = testing::AssertionFailure() << "an input was written";
  }
  return result << " in " << spec_;
}

}  // namespace solgemm::test
