// A case's matrices, and the library's calls on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "cases/case.h"

namespace solgemm::cli {

// Dense and row-major.
struct Operands {
  const uint16_t* tokens = nullptr;
  const uint16_t* weights = nullptr;
  const uint16_t* bias = nullptr;  // null unless the case has one
  std::byte* output = nullptr;
  solgemm_packed packed{};  // the same weights, if the case is packed

  [[nodiscard]] Operands from_row(const Case& problem, int64_t row) const;
};

// What each operand needs to hold any one of some cases. The inputs count elements.
struct Capacity {
  size_t tokens = 0;
  size_t weights = 0;
  size_t bias = 0;
  size_t output_bytes = 0;
  size_t packed_bytes = 0;  // a guess: only packing tells
};

Capacity capacity_for(std::span<const Case> cases);

// The result points into `operands`.
solgemm_args gemm_args(const Case& problem, const Operands& operands, solgemm_backend backend);

// Throws the library's last error unless the status is SOLGEMM_OK.
void check_status(solgemm_status status);

// The name of the plan that these arguments run.
std::string planned(const solgemm_args& args);

// Packs the weights into the memory that `room` gives for so many bytes.
solgemm_packed pack_weights(const Case& problem, const uint16_t* weights, solgemm_backend backend,
                            void* stream, const std::function<void*(size_t)>& room);

}  // namespace solgemm::cli
