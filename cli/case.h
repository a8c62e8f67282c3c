#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "problem.h"

namespace solgemm::cli {

enum class Epilogue : uint8_t { kNone, kBias, kSwiglu };

// The defaults are SOL-ExecBench's.
struct Tolerance {
  double absolute = 0.01;
  double relative = 0.01;
  double matched_share = 0.99;
  double error_cap = std::numeric_limits<double>::infinity();

  bool operator==(const Tolerance&) const = default;
};

// One problem to check or time, on dense row-major operands.
struct Case {
  int64_t m = 0;
  int64_t n = 0;  // weight rows
  int64_t k = 0;
  solgemm_dtype dtype = SOLGEMM_F16;
  Epilogue epilogue = Epilogue::kNone;
  Tolerance tolerance{};

  bool operator==(const Case&) const = default;

  [[nodiscard]] constexpr int64_t columns() const {
    return epilogue == Epilogue::kSwiglu ? n / 2 : n;
  }
  [[nodiscard]] double flops() const;
  [[nodiscard]] internal::Shape shape() const;
  [[nodiscard]] Case with_rows(int64_t rows) const;
};

// Where a case's matrices lie.
struct Operands {
  const uint16_t* tokens = nullptr;
  const uint16_t* weights = nullptr;
  const uint16_t* bias = nullptr;  // null unless the epilogue is kBias
  uint16_t* output = nullptr;
};

// The elements that each operand needs to hold any one of some cases.
struct Capacity {
  size_t tokens = 0;
  size_t weights = 0;
  size_t bias = 0;
  size_t output = 0;
};

Capacity capacity_for(std::span<const Case> cases);

// Throws if a size is not positive, is absurd, or does not suit the epilogue.
void check_sizes(const Case& problem);

solgemm_args gemm_args(const Case& problem, const Operands& operands, solgemm_backend backend);

// Throws the library's last error unless the status is SOLGEMM_OK.
void check_status(solgemm_status status);

std::string_view name_of(solgemm_dtype dtype);
std::string_view name_of(Epilogue epilogue);

// All but M, as in "N=28672 K=4096 fp16 swiglu".
std::string layer_name(const Case& problem);

}  // namespace solgemm::cli
