#include "support/plain_calls.h"

#include "cpu/numbers.h"

namespace solgemm::test {
namespace {

std::vector<uint16_t> rounded_results(const Operands& operands) {
  const Case& spec = operands.spec();
  std::vector<uint16_t> rounded;
  for (int64_t row = 0; row < spec.m; ++row) {
    for (int64_t column = 0; column < spec.n; ++column) {
      const auto value = static_cast<float>(operands.result(row, column));
      rounded.push_back(internal::from_float(value, spec.dtype));
    }
  }
  return rounded;
}

// A linear call on each weight, into its own columns.
std::vector<uint16_t> linear_results(const Backend& backend, const Operands& operands,
                                     solgemm_args args) {
  GuardedMatrix both(backend.memory, args.m, 2 * args.n, {}, true);
  args.epilogue = SOLGEMM_LINEAR;
  args.b_up = nullptr;
  args.ldc = both.stride();
  int64_t first_row = 0;
  for (const GuardedMatrix* weights : {&operands.b, &operands.b_up}) {
    args.n = weights->rows();
    args.b = weights->data();
    args.ldb = weights->stride();
    args.c = both.data() + first_row;
    if (args.bias != nullptr) args.bias = operands.bias.data() + first_row;
    if (args.n > 0) backend.run(args);
    first_row += args.n;
  }
  both.download();
  return both.elements();
}

}  // namespace

PlainCalls::PlainCalls(const Backend& backend, const Operands& operands) {
  const Case& spec = operands.spec();
  solgemm_args args = operands.dense_args();
  args.preactivations = args.up_preactivations = nullptr;
  args.ldc = spec.n;
  const auto results = [&](int64_t words) {
    GuardedMatrix output(backend.memory, spec.m, words * spec.n, {}, true);
    args.c = output.data();
    backend.run(args);
    output.download();
    return output.elements();
  };
  if (spec.packed || spec.with_preactivations) c_ = results(spec.output_element_bytes() / 2);
  args.output = SOLGEMM_OUTPUT_AS_INPUT;
  if (spec.f32_output) rounded_c_ = results(1);
  if (spec.with_preactivations) preactivations_ = linear_results(backend, operands, args);
}

testing::AssertionResult PlainCalls::agree_with(const Operands& operands) const {
  const Case& spec = operands.spec();
  if ((spec.packed || spec.with_preactivations) && operands.c.elements() != c_) {
    return testing::AssertionFailure()
           << "c has other bits than the plain dense call's in " << spec;
  }
  if (spec.f32_output && rounded_results(operands) != rounded_c_) {
    return testing::AssertionFailure() << "c does not round to the 16-bit output in " << spec;
  }
  for (int64_t i = 0; i < std::ssize(preactivations_); ++i) {
    if (operands.preactivation(i / (2 * spec.n), i % (2 * spec.n)) == preactivations_[i]) continue;
    return testing::AssertionFailure()
           << "the preactivations have other bits than a linear call's in " << spec;
  }
  return testing::AssertionSuccess();
}

}  // namespace solgemm::test
