#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cases/random_inputs.h"

namespace solgemm::cli {

void fill_normal(uint16_t* elements, int64_t count, solgemm_dtype dtype, NormalSequence values,
                 cudaStream_t stream);

// As PyTorch's zero_() does it, with plain 4-byte stores, so L2 is left in the same state. The
// memory is aligned to 4 bytes.
void fill_zero(void* memory, size_t bytes, cudaStream_t stream);

}  // namespace solgemm::cli
