#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "case.h"

namespace solgemm::cli {

// What a serving engine runs after cuBLAS: silu(gate) * up, from [m, n] with the gate half first.
void launch_swiglu(const Case& problem, const uint16_t* gate_up, uint16_t* output,
                   cudaStream_t stream);

}  // namespace solgemm::cli
