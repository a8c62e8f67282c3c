#include "solgemm/solgemm.hpp"
#include "support/operands.h"

namespace solgemm::test {
namespace {

template <typename View = Input>
View view(const GuardedMatrix& matrix) {
  return {matrix.data(), matrix.rows(), matrix.columns(), matrix.stride()};
}

TEST(CppHeader, RunsEveryTypeAndEpilogue) {
  for (const Case& spec : variants_of({.m = 3,
                                       .n = 5,
                                       .k = 7,
                                       .a = {.padding = 1},
                                       .b = {.padding = 2},
                                       .b_up = {.padding = 3},
                                       .c = {.padding = 4}})) {
    Operands x(Memory(SOLGEMM_CPU), spec);
    const Options options{.backend = SOLGEMM_CPU, .dtype = spec.dtype, .bias = x.args().bias};
    if (spec.epilogue == Epilogue::kLinear) {
      linear(view(x.a), view(x.b), view<Output>(x.c), options);
    } else if (spec.epilogue == Epilogue::kSwiglu) {
      swiglu(view(x.a), view(x.b), view<Output>(x.c), options);
    } else {
      swiglu(view(x.a), view(x.b), view(x.b_up), view<Output>(x.c), options);
    }
    EXPECT_TRUE(x.check());
  }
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
}

}  // namespace
}  // namespace solgemm::test
