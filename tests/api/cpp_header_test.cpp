#include "solgemm/solgemm.hpp"
#include "support/operands.h"

namespace solgemm::test {
namespace {

template <typename View = Input>
View view(const GuardedMatrix& matrix) {
  return {matrix.data(), matrix.rows(), matrix.columns(), matrix.stride()};
}

template <typename... Weights>
void call_as_the_case_says(const Operands& x, const Weights&... weights) {
  const Case& spec = x.spec();
  const solgemm_args args = x.args();
  const Output c{args.c, spec.m, spec.n, args.ldc};
  const Options options{.backend = SOLGEMM_CPU,
                        .dtype = spec.dtype,
                        .bias = args.bias,
                        .output = static_cast<solgemm_output>(args.output)};
  if (spec.epilogue == SOLGEMM_SWIGLU) {
    swiglu(view(x.a), weights..., c, options);
  } else if (spec.gated()) {
    geglu(view(x.a), weights..., c, spec.epilogue == SOLGEMM_GEGLU ? Gelu::kExact : Gelu::kTanh,
          options);
  } else if constexpr (sizeof...(Weights) == 1) {
    linear(view(x.a), weights..., c, options);
  }
}

constexpr Case kPadded{.m = 3,
                       .n = 5,
                       .k = 7,
                       .a = {.padding = 1},
                       .b = {.padding = 2},
                       .b_up = {.padding = 3},
                       .c = {.padding = 4}};

TEST(CppHeader, RunsEveryTypeAndEpilogue) {
  for (const Case& spec : every_combination_of(kPadded)) {
    if (spec.with_preactivations) continue;  // only solgemm_args has them
    Operands x(Memory(SOLGEMM_CPU), spec);
    spec.two_weights ? call_as_the_case_says(x, view(x.b), view(x.b_up))
                     : call_as_the_case_says(x, view(x.b));
    EXPECT_TRUE(x.check());
  }
}

TEST(CppHeader, RunsThemOnPackedWeights) {
  for (const Case& spec : packed(every_combination_of(kPadded))) {
    if (spec.with_preactivations) continue;
    Operands x(Memory(SOLGEMM_CPU), spec);
    spec.two_weights ? call_as_the_case_says(x, x.packed[0].view, x.packed[1].view)
                     : call_as_the_case_says(x, x.packed[0].view);
    EXPECT_TRUE(x.check());
  }
}

TEST(CppHeader, PacksAndUnpacks) {
  const Options options{.backend = SOLGEMM_CPU, .dtype = SOLGEMM_BF16};
  const Operands x(Memory(SOLGEMM_CPU), packed(kPadded));
  std::vector<std::byte> buffer(packed_size(view(x.b), options));
  const solgemm_packed weights = pack(view(x.b), buffer.data(), buffer.size(), options);
  std::vector<uint16_t> unpacked(5 * 7);
  unpack(weights, {unpacked.data(), 5, 7}, options);
  EXPECT_EQ(unpacked, x.b.elements());
  EXPECT_THROW(pack(view(x.b), buffer.data(), buffer.size() - 1, options), Error);
}

template <typename Call>
std::string refusal_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), SOLGEMM_INVALID_ARGUMENT);
    return error.what();
  }
  return "no refusal";
}

TEST(CppHeader, ThrowsWithTheCause) {
  const Operands x(Memory(SOLGEMM_CPU), {.m = 3, .n = 5, .k = 7});
  const Input a = view(x.a);
  const Input b = view(x.b);
  const auto c = view<Output>(x.c);
  EXPECT_EQ(refusal_of([&] { linear(b, b, c); }), "a is 5 x 7, expected 3 x 7");
  EXPECT_EQ(refusal_of([&] { linear(a, a, c); }), "b is 3 x 7, expected 5 x 7");
  EXPECT_EQ(refusal_of([&] { swiglu(a, b, c); }), "b is 5 x 7, expected 10 x 7");
  EXPECT_EQ(refusal_of([&] { swiglu(a, b, a, c); }), "b_up is 3 x 7, expected 5 x 7");
  EXPECT_EQ(refusal_of([&] { swiglu(a, b, {nullptr, 5, 7}, c); }), "b_up is null");
  EXPECT_EQ(refusal_of([&] { linear({nullptr, 3, 7}, b, c); }), "a is null");
  EXPECT_EQ(refusal_of([&] { linear(a, b, c, {.sm_limit = -1}); }),
            "sm_limit is -1, which is negative");
}

}  // namespace
}  // namespace solgemm::test
