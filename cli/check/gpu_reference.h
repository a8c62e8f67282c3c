#pragma once

#include <cstdint>
#include <span>

#include "cases/operands.h"
#include "check/accuracy.h"
#include "gpu/resources.h"
#include "peers/cublas.h"

namespace solgemm::cli {

// Judges outputs where they lie, on the GPU. Every call waits for the stream.
class GpuReference {
 public:
  GpuReference(std::span<const Case> cases, const Cublas& cublas, cudaStream_t stream);

  // A few rows, against fp64 sums.
  [[nodiscard]] Comparison compare_with_fp64(const Case& problem, const Operands& operands) const;

  // Every row, against cuBLAS in fp32.
  [[nodiscard]] Comparison compare_with_cublas(const Case& problem, const Operands& operands) const;

  [[nodiscard]] bool same_bits(const std::byte* left, const std::byte* right, int64_t bytes) const;

 private:
  // Against what sums_ and magnitudes_ hold for those rows.
  [[nodiscard]] Comparison compare_rows(const Case& problem, const Operands& operands,
                                        int64_t first_row, int64_t rows) const;

  const Cublas* cublas_;
  cudaStream_t stream_;
  DeviceArray<uint16_t> absolute_tokens_;
  DeviceArray<uint16_t> absolute_weights_;
  DeviceArray<float> sums_;
  DeviceArray<float> magnitudes_;
  DeviceArray<Comparison> block_results_;
  DeviceArray<int> differs_;
};

}  // namespace solgemm::cli
