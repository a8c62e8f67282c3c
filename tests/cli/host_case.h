#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "cpu/numbers.h"
#include "cpu_reference.h"

namespace solgemm::cli {

// A case's random inputs and the library's result, on the host, for a test to damage.
struct HostCase {
  explicit HostCase(const Case& the_case) : problem(the_case) {
    fill_on_cpu(tokens, problem.dtype, kTokenValues);
    fill_on_cpu(weights, problem.dtype, weight_values(problem));
    fill_on_cpu(bias, problem.dtype, kBiasValues);
    multiply();
  }

  Operands operands() {
    return {.tokens = tokens.data(),
            .weights = weights.data(),
            .bias = problem.epilogue == Epilogue::kBias ? bias.data() : nullptr,
            .output = output.data()};
  }

  void multiply() {
    const solgemm_args args = gemm_args(problem, operands(), SOLGEMM_CPU);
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

  Comparison compare() {
    return compare_on_cpu(problem, operands(), sampled_rows(problem.m, problem.m));
  }

  Case problem;
  std::vector<uint16_t> tokens = std::vector<uint16_t>(problem.m * problem.k);
  std::vector<uint16_t> weights = std::vector<uint16_t>(problem.n * problem.k);
  std::vector<uint16_t> bias = std::vector<uint16_t>(problem.n);
  std::vector<uint16_t> output = std::vector<uint16_t>(problem.m * problem.columns());
};

// Each type with each epilogue.
inline std::vector<Case> every_kind(int64_t m, int64_t n, int64_t k) {
  std::vector<Case> cases;
  for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
    for (const Epilogue epilogue : {Epilogue::kNone, Epilogue::kBias, Epilogue::kSwiglu}) {
      cases.push_back({.m = m, .n = n, .k = k, .dtype = dtype, .epilogue = epilogue});
    }
  }
  return cases;
}

}  // namespace solgemm::cli
