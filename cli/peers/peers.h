#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "gpu.h"
#include "peers/cublas.h"
#include "timing/timer.h"

namespace solgemm::cli {

// What bench times beside us.
class Peers {
 public:
  Peers(std::span<const Case> cases, const Cublas& cublas, const internal::Gpu& gpu);

  // One of kCublas, kCublasLt and kFloor. The timer picks among cuBLASLt's algorithms.
  [[nodiscard]] Contender named(const std::string& peer, const Case& problem,
                                const Operands& operands, Timer& timer) const;

 private:
  // Adds the kernel for what cuBLAS's call leaves undone.
  [[nodiscard]] Launch completed(const Case& problem, Launch gemm) const;

  const Cublas* cublas_;
  internal::Gpu gpu_;
  DeviceArray<std::byte> gate_up_;
};

}  // namespace solgemm::cli
