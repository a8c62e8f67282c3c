// Programs built against a release keep working with every later library.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "solgemm/solgemm.hpp"
#include "support/checks.h"

namespace solgemm::test {
namespace {

// solgemm_args of release 0.1.0, with its constants as numbers. Never edit them.
struct FirstArgs {
  size_t struct_size;
  int32_t backend;
  int32_t dtype;
  int64_t m, n, k;
  const void* a;
  int64_t lda;
  const void* b;
  int64_t ldb;
  void* c;
  int64_t ldc;
  void* stream;
  const void* bias;
  const void* b_up;
  int64_t ldb_up;
  int32_t epilogue;
  uint32_t flags;
  const char* plan;
};
static_assert(sizeof(FirstArgs) == 136);

FirstArgs first_args(const Operands& x, const char* plan) {
  const Case& spec = x.spec();
  return {.struct_size = sizeof(FirstArgs),
          .backend = x.a.memory().backend() == SOLGEMM_CPU ? 1 : 0,
          .dtype = spec.dtype == SOLGEMM_BF16 ? 1 : 0,
          .m = spec.m,
          .n = spec.n,
          .k = spec.k,
          .a = x.a.data(),
          .lda = x.a.stride(),
          .b = x.b.data(),
          .ldb = x.b.stride(),
          .c = x.c.data(),
          .ldc = x.c.stride(),
          .stream = nullptr,
          .bias = spec.with_bias ? x.bias.data() : nullptr,
          .b_up = spec.two_weights ? x.b_up.data() : nullptr,
          .ldb_up = x.b_up.stride(),
          .epilogue = spec.gated() ? 1 : 0,
          .flags = 1,
          .plan = plan};
}

// A copy after whose last byte any read is a segmentation fault.
std::shared_ptr<const solgemm_args> at_the_end_of_a_page(const FirstArgs& args) {
  const size_t page = sysconf(_SC_PAGESIZE);
  auto* pages = static_cast<char*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0) {
    throw std::runtime_error("cannot map a guard page");
  }
  return {static_cast<solgemm_args*>(std::memcpy(pages + page - sizeof args, &args, sizeof args)),
          [=](const solgemm_args*) { munmap(pages, 2 * page); }};
}

using ReleasedArgs = BackendTest;

TEST_P(ReleasedArgs, WorkAndNothingPastThemIsRead) {
  for (const Case& spec : every_combination_of({.m = 3,
                                                .n = 5,
                                                .k = 8,
                                                .a = {.padding = 8},
                                                .b = {.padding = 16},
                                                .b_up = {.padding = 24},
                                                .c = {.padding = 1}})) {
    if (spec.epilogue > SOLGEMM_SWIGLU || spec.f32_output || spec.with_preactivations) continue;
    Operands operands(backend().memory, spec);
    const std::string plan = backend().plans(operands.args()).back();
    const auto args = at_the_end_of_a_page(first_args(operands, plan.c_str()));
    std::string name(plan.size() + 1, '?');
    ASSERT_EQ(solgemm_plan_name(args.get(), name.data(), name.size()), SOLGEMM_OK);
    EXPECT_STREQ(name.c_str(), plan.c_str());
    ASSERT_EQ(solgemm_gemm(args.get()), SOLGEMM_OK) << solgemm_last_error();
    EXPECT_TRUE(operands.check());
  }
}

SOLGEMM_TEST_ON(ReleasedArgs, cpu_backend(), gpu_backend());

}  // namespace
}  // namespace solgemm::test
