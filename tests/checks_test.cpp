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

TEST(Checks, CatchOneBitThatDependsOnTheBatch) {
  const Backend backend = faulty([](solgemm_args args) {
    gemm(args);
    if (args.m == 9) output(args)[8 * args.ldc] ^= 1;
  });
  EXPECT_FALSE(is_batch_invariant(backend, {.m = 20, .n = 4, .k = 8}));
}

}  // namespace
}  // namespace solgemm::test
