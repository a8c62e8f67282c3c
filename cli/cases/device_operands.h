#pragma once

#include <cstddef>
#include <cstdint>

#include "cases/operands.h"
#include "gpu/resources.h"

namespace solgemm::cli {

// GPU memory for the operands of any one case. Each result is valid until the next call.
class DeviceOperands {
 public:
  explicit DeviceOperands(const Capacity& capacity, size_t spare_bytes = 0);

  // Queues the making of the case's random inputs.
  Operands generate(const Case& problem, cudaStream_t stream);

  // Queues a copy of the inputs to `shift` bytes into this memory, and zeroes the output there.
  Operands copy(const Case& problem, const Operands& source, size_t shift, cudaStream_t stream);

 private:
  size_t spare_bytes_;
  DeviceArray<uint16_t> tokens_;
  DeviceArray<uint16_t> weights_;
  DeviceArray<uint16_t> bias_;
  DeviceArray<std::byte> output_;
  GrowingBuffer packed_;
};

// Makes one variant of the case's weights in `weights`, and packs them if the case is packed.
Operands with_new_weights(Operands operands, const Case& problem, uint64_t variant,
                          uint16_t* weights, GrowingBuffer& packed, cudaStream_t stream);

}  // namespace solgemm::cli
