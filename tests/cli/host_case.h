#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "cases/host_operands.h"
#include "check/cpu_reference.h"
#include "common/sampling.h"
#include "cpu/numbers.h"

namespace solgemm::cli {

// A case's random inputs and the library's result, on the host, for a test to damage.
struct HostCase : HostOperands {
  explicit HostCase(const Case& the_case)
      : HostOperands(capacity_for({&the_case, 1})), problem(the_case), operands(generate(problem)) {
    multiply();
  }

  // Of a 16-bit output.
  uint16_t& result(int64_t index) { return reinterpret_cast<uint16_t*>(output.data())[index]; }

  void multiply() const {
    const solgemm_args args = gemm_args(problem, operands, SOLGEMM_CPU);
    check_status(solgemm_gemm(&args));
  }

  // As a kernel would that skipped the last product of each sum in the last row.
  void drop_last_products() {
    const uint16_t kept = tokens.back();
    tokens.back() = 0;
    multiply();
    tokens.back() = kept;
  }

  // This and the next are of the first row.
  [[nodiscard]] double product(int64_t column, int64_t i) const {
    return static_cast<double>(internal::to_float(tokens[i], problem.dtype)) *
           internal::to_float(weights[(column * problem.k) + i], problem.dtype);
  }

  // The sum, and that of its terms' absolute values.
  [[nodiscard]] std::pair<double, double> exact_sum(int64_t column) const {
    std::pair<double, double> sums;
    for (int64_t i = 0; i < problem.k; ++i) {
      sums.first += product(column, i);
      sums.second += std::abs(product(column, i));
    }
    return sums;
  }

  [[nodiscard]] Comparison compare() const {
    return compare_on_cpu(problem, operands, common::sampled_rows(problem.m, problem.m));
  }

  Case problem;
  Operands operands;
};

// Each type and output with each epilogue, on so many weight rows.
inline std::vector<Case> every_kind(int64_t m, int64_t weight_rows, int64_t k) {
  std::vector<Case> cases;
  for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
    for (const bool f32_output : {false, true}) {
      std::vector<Case> kinds{{}, {.with_bias = true}};
      for (const solgemm_epilogue gate : common::kGates) kinds.push_back({.epilogue = gate});
      for (Case& kind : kinds) {
        kind.dtype = dtype;
        kind.f32_output = f32_output;
        cases.push_back(with_weight_shape(kind, weight_rows, k).with_rows(m));
      }
    }
  }
  return cases;
}

}  // namespace solgemm::cli
