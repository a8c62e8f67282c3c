#pragma once

#include <cstddef>
#include <span>

#include "check/gpu_reference.h"
#include "gpu/launch.h"
#include "results.h"

namespace solgemm::cli {

// Runs launches into poisoned outputs and judges them. Every call waits for the stream.
class GpuChecker {
 public:
  GpuChecker(std::span<const Case> cases, const Cublas& cublas, cudaStream_t stream);

  // Leaves the result in operands.output.
  [[nodiscard]] Verdict check(const Case& problem, const Launch& launch,
                              const Operands& operands) const;

  // Each of the other ways must give the bits that operands.output holds.
  void check_same_bits(const Case& problem, std::span<const Contender> others,
                       const Operands& operands, Verdict& verdict) const;

  // Guards our use of a peer, not its accuracy: it may reduce in 16 bits. Throws if it is far off.
  void check_peer(const Case& problem, const Contender& peer, const Operands& operands) const;

 private:
  void run_poisoned(const Case& problem, const Launch& launch, const Operands& operands) const;

  cudaStream_t stream_;
  DeviceArray<std::byte> second_output_;
  GpuReference reference_;
};

}  // namespace solgemm::cli
