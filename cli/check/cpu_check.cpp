#include "check/cpu_check.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "check/cpu_reference.h"
#include "common/sampling.h"

namespace solgemm::cli {
namespace {

// The fp64 reference takes every row that fits this many products, and never under 8.
constexpr int64_t kReferenceProducts = int64_t{1} << 30;
constexpr int64_t kFewestReferenceRows = 8;

void run_poisoned(const Case& problem, const Operands& operands) {
  std::fill_n(operands.output, problem.output_bytes(), std::byte{kPoison});
  const solgemm_args args = gemm_args(problem, operands, SOLGEMM_CPU);
  check_status(solgemm_gemm(&args));
}

// Whether the case gives the bits that operands.output holds.
bool reproduces(const Case& problem, const Operands& operands) {
  std::vector<std::byte> output(problem.output_bytes());
  Operands elsewhere = operands;
  elsewhere.output = output.data();
  run_poisoned(problem, elsewhere);
  return std::equal(output.begin(), output.end(), operands.output);
}

}  // namespace

Verdict check_on_cpu(const Case& problem, const Operands& operands) {
  run_poisoned(problem, operands);
  const int64_t rows =
      std::max(kFewestReferenceRows, kReferenceProducts / (problem.weight_rows() * problem.k));
  Verdict verdict;
  verdict.fp64 = compare_on_cpu(problem, operands, common::sampled_rows(problem.m, rows));
  // Finds unwritten elements in the rows that were not sampled, too.
  verdict.fp64.non_finite = 0;
  for (int64_t i = 0; i < problem.m * problem.n; ++i) {
    if (!std::isfinite(output_value(problem, operands.output, i))) ++verdict.fp64.non_finite;
  }
  if (problem.m > 1) {
    verdict.add_variant(
        kLastRowAlone, reproduces(problem.with_rows(1), operands.from_row(problem, problem.m - 1)));
  }
  if (problem.packed) {
    verdict.add_variant(std::string(kOursDense), reproduces(problem.dense(), operands));
  }
  return verdict;
}

}  // namespace solgemm::cli
