// The elementwise kernel that a serving engine runs after cuBLAS.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cases/operands.h"

namespace solgemm::cli {

// activation(gate) * up, from [m, 2n] of the output's type with the gate half first.
void launch_gate(const Case& problem, const std::byte* gate_up, std::byte* output,
                 cudaStream_t stream);

// Adds the 16-bit bias to an fp32 output.
void launch_bias(const Case& problem, const Operands& operands, cudaStream_t stream);

}  // namespace solgemm::cli
