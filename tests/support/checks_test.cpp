// The checks must be able to fail: each is shown a back end with one fault.
#include "support/checks.h"

#include <utility>

#include "solgemm/solgemm.hpp"

namespace solgemm::test {
namespace {

Backend faulty(const std::function<void(solgemm_args)>& run) {
  Backend backend = cpu_backend();
  backend.run = run;
  return backend;
}

uint16_t* output(const solgemm_args& args) { return static_cast<uint16_t*>(args.c); }

TEST(Checks, CatchOneDroppedProduct) {
  const Backend backend = faulty([](solgemm_args args) {
    --args.k;
    gemm(args);
  });
  for (const Case& spec : variants_of({.m = 2, .n = 8, .k = 7168})) {
    EXPECT_FALSE(is_right(backend, spec));
  }
}

TEST(Checks, CatchAReadPastK) {
  const Backend backend = faulty([](solgemm_args args) {
    ++args.k;
    gemm(args);
  });
  EXPECT_FALSE(
      is_right(backend, {.m = 2, .n = 2, .k = 7, .a = {.padding = 1}, .b = {.padding = 1}}));
}

TEST(Checks, CatchAStrayWrite) {
  for (const int64_t place : {-1, 4, 9}) {
    const Backend backend = faulty([place](solgemm_args args) {
      gemm(args);
      output(args)[place] = 0;
    });
    EXPECT_FALSE(is_right(backend, {.m = 2, .n = 4, .k = 8, .c = {.padding = 1}})) << place;
  }
}

TEST(Checks, CatchOneWrongPlanAfterARightOne) {
  Backend backend = faulty([](solgemm_args args) {
    if (std::exchange(args.plan, nullptr) == std::string("wrong")) --args.k;
    gemm(args);
  });
  backend.plans = [](const solgemm_args&) { return std::vector<std::string>{"right", "wrong"}; };
  const testing::AssertionResult result =
      is_right_under_every_plan(backend, {.m = 2, .n = 4, .k = 8});
  EXPECT_FALSE(result);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "1 of 2 failed", result.message());
}

TEST(Checks, CatchTheOtherGeluInAnFp32Output) {
  const Backend backend = faulty([](solgemm_args args) {
    args.epilogue = args.epilogue == SOLGEMM_GEGLU ? SOLGEMM_GEGLU_TANH : SOLGEMM_GEGLU;
    gemm(args);
  });
  for (const solgemm_epilogue gelu : {SOLGEMM_GEGLU, SOLGEMM_GEGLU_TANH}) {
    EXPECT_FALSE(
        is_right(backend, {.m = 4, .n = 8, .k = 64, .epilogue = gelu, .f32_output = true}));
  }
}

TEST(Checks, CatchPreactivationsThatAreNotWritten) {
  const Backend backend = faulty([](solgemm_args args) {
    args.preactivations = nullptr;
    gemm(args);
  });
  EXPECT_FALSE(is_right(
      backend, {.m = 2, .n = 4, .k = 8, .epilogue = SOLGEMM_SWIGLU, .with_preactivations = true}));
}

// Each fault is within the error bound, or else it is in the plain call, which is not judged.
TEST(Checks, CatchOneBitThatDependsOnAnOption) {
  const auto caught = [](const Case& spec, bool (*is_hit)(const solgemm_args&)) {
    const Backend backend = faulty([is_hit](solgemm_args args) {
      gemm(args);
      if (is_hit(args)) output(args)[0] ^= 1;
    });
    return is_right(backend, spec) && !has_the_plain_bits_under_every_plan(backend, spec);
  };
  EXPECT_TRUE(caught(packed({.m = 2, .n = 4, .k = 64, .f32_output = true}),
                     [](const solgemm_args& args) { return args.b_packed != nullptr; }));
  EXPECT_TRUE(caught({.m = 2, .n = 4, .k = 64, .f32_output = true},
                     [](const solgemm_args& args) { return args.output != SOLGEMM_OUTPUT_F32; }));
  EXPECT_TRUE(
      caught({.m = 2, .n = 4, .k = 64, .epilogue = SOLGEMM_GEGLU, .with_preactivations = true},
             [](const solgemm_args& args) { return args.epilogue == SOLGEMM_LINEAR; }));
}

TEST(Checks, CatchOneBitThatDependsOnTheBatch) {
  const Backend backend = faulty([](solgemm_args args) {
    gemm(args);
    if (args.m == 9) output(args)[8 * args.ldc] ^= 1;
  });
  EXPECT_FALSE(is_batch_invariant(backend, {.m = 20, .n = 4, .k = 8}));
}

}  // namespace
}  // namespace solgemm::test
