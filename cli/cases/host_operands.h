#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cases/operands.h"

namespace solgemm::cli {

// Host memory for the operands of any one case.
struct HostOperands {
  // Throws if the machine has too little.
  explicit HostOperands(const Capacity& capacity);

  // Makes the case's random inputs.
  Operands generate(const Case& problem);

  std::vector<uint16_t> tokens;
  std::vector<uint16_t> weights;
  std::vector<uint16_t> bias;
  std::vector<std::byte> output;

 private:
  Case layer_;  // whose weights are held
  std::vector<std::byte> packed_bytes_;
  solgemm_packed packed_{};
};

}  // namespace solgemm::cli
