#include "gpu/fill.h"

#include "gpu/elements.cuh"
#include "gpu/resources.h"

namespace solgemm::cli {
namespace {

constexpr int kZeroThreads = 128;
constexpr int kZeroStores = 4;
constexpr size_t kZeroBlockBytes = sizeof(uint32_t) * kZeroThreads * kZeroStores;

__global__ void normal_kernel(uint16_t* elements, int64_t count, solgemm_dtype dtype,
                              NormalSequence values) {
  for (int64_t i = thread_index(); i < count; i += thread_count()) {
    elements[i] = encode(values(i), dtype);
  }
}

__global__ void zero_kernel(uint8_t* memory, size_t bytes) {
  const size_t begin = blockIdx.x * kZeroBlockBytes;
  if (begin + kZeroBlockBytes > bytes) {
    for (size_t i = begin + threadIdx.x; i < bytes; i += kZeroThreads) memory[i] = 0;
    return;
  }
  auto* words = reinterpret_cast<uint32_t*>(memory + begin);
  for (int i = 0; i < kZeroStores; ++i) words[(i * kZeroThreads) + threadIdx.x] = 0;
}

}  // namespace

void fill_normal(uint16_t* elements, int64_t count, solgemm_dtype dtype, NormalSequence values,
                 cudaStream_t stream) {
  normal_kernel<<<blocks_for(count), kBlockThreads, 0, stream>>>(elements, count, dtype, values);
  check_cuda(cudaGetLastError(), "generating inputs");
}

void fill_zero(void* memory, size_t bytes, cudaStream_t stream) {
  const unsigned blocks = (bytes + kZeroBlockBytes - 1) / kZeroBlockBytes;
  zero_kernel<<<blocks, kZeroThreads, 0, stream>>>(static_cast<uint8_t*>(memory), bytes);
  check_cuda(cudaGetLastError(), "zeroing memory");
}

}  // namespace solgemm::cli
