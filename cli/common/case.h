// The one description of a call that the tool and the tests share.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "solgemm/solgemm.h"

namespace solgemm::common {

// Where a matrix lies in its buffer, in elements.
struct Layout {
  int64_t padding = 0;  // after each row
  int64_t offset = 0;   // from a 16-byte boundary

  bool operator==(const Layout&) const = default;
};

// Which weights are put outside their row's window of exponents, so that they need more than 12
// bits. One row and one column in every `period` have the bunched share, and the rest the other.
struct Exceptions {
  float scattered = 0;
  float bunched = 0;
  int64_t period = 1024;

  bool operator==(const Exceptions&) const = default;

  [[nodiscard]] constexpr bool include(int64_t row, int64_t column, uint16_t random) const {
    const bool in_bunch = row % period == period / 10 || column % period == period / 10;
    return static_cast<float>(random) < 65536 * (in_bunch ? bunched : scattered);
  }
};

// The defaults are SOL-ExecBench's.
struct Tolerance {
  double absolute = 0.01;
  double relative = 0.01;
  double matched_share = 0.99;
  double error_cap = std::numeric_limits<double>::infinity();

  bool operator==(const Tolerance&) const = default;
};

struct Case {
  int64_t m = 0;
  int64_t n = 0;  // columns of C, as in the API
  int64_t k = 0;
  solgemm_dtype dtype = SOLGEMM_F16;
  solgemm_epilogue epilogue = SOLGEMM_LINEAR;
  bool two_weights = false;  // gate and up apart
  bool with_bias = false;
  bool with_preactivations = false;
  bool f32_output = false;
  bool packed = false;
  Exceptions exceptions{};
  Tolerance tolerance{};

  // How the tests lay out and vary their operands. The tool leaves all of this as it is.
  Layout a{};
  Layout b{};
  Layout b_up{};
  Layout c{};
  Layout preactivations{};
  int64_t bias_offset = 0;
  bool up_allocated_first = false;       // of two weights; they exchange layouts too
  bool up_preactivations_first = false;  // which takes a pointer to each half
  uint32_t flags = 0;
  bool outer_guards = true;
  uint64_t seed = 1;

  bool operator==(const Case&) const = default;

  [[nodiscard]] constexpr bool gated() const { return epilogue != SOLGEMM_LINEAR; }
  [[nodiscard]] constexpr int64_t weight_rows() const { return gated() ? 2 * n : n; }
  [[nodiscard]] constexpr int64_t output_element_bytes() const { return f32_output ? 4 : 2; }
  [[nodiscard]] constexpr int64_t output_bytes() const { return m * n * output_element_bytes(); }

  [[nodiscard]] constexpr double flops() const {
    return 2 * static_cast<double>(m) * static_cast<double>(weight_rows()) * static_cast<double>(k);
  }

  [[nodiscard]] constexpr Case with_rows(int64_t rows) const {
    Case other = *this;
    other.m = rows;
    return other;
  }

  // The same values, not packed.
  [[nodiscard]] constexpr Case dense() const {
    Case other = *this;
    other.packed = false;
    return other;
  }

  // All but the operands.
  [[nodiscard]] solgemm_args args(solgemm_backend backend) const {
    solgemm_args args{};
    args.struct_size = sizeof args;
    args.backend = backend;
    args.dtype = dtype;
    args.epilogue = epilogue;
    args.output = f32_output ? SOLGEMM_OUTPUT_F32 : SOLGEMM_OUTPUT_AS_INPUT;
    args.flags = flags;
    args.m = m;
    args.n = n;
    args.k = k;
    return args;
  }
};

inline constexpr std::array kGates{SOLGEMM_SWIGLU, SOLGEMM_GEGLU, SOLGEMM_GEGLU_TANH};

constexpr const char* name_of(solgemm_dtype dtype) {
  return dtype == SOLGEMM_F16 ? "fp16" : "bf16";
}

constexpr const char* name_of(solgemm_epilogue epilogue) {
  constexpr const char* kNames[] = {"none", "swiglu", "geglu", "geglu-tanh"};
  return kNames[epilogue];
}

}  // namespace solgemm::common
