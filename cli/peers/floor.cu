#include "peers/floor.h"

#include <algorithm>
#include <cuda/ptx>

#include "gpu/resources.h"

namespace solgemm::cli {
namespace {

namespace ptx = cuda::ptx;

constexpr int kChunkBytes = 16384;
constexpr int kMostStages = 8;  // the depth that reads fastest on an H100
constexpr int kWarpThreads = 32;
constexpr int kWriterThreads = 256;

__device__ void start_copy(void* stage, const void* source, uint32_t bytes, uint64_t* arrived) {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, arrived,
                                 bytes);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(stage))),
      "l"(source), "r"(bytes), "r"(static_cast<uint32_t>(__cvta_generic_to_shared(arrived))),
      "l"(policy)
      : "memory");
}

// One thread of each CTA takes every gridDim.x-th chunk, and keeps a ring of them in flight.
__device__ void read_weights(const uint8_t* weights, int64_t bytes, int stages) {
  extern __shared__ __align__(128) uint8_t ring[];
  __shared__ uint64_t arrived[kMostStages];
  for (int stage = 0; stage < stages; ++stage) ptx::mbarrier_init(&arrived[stage], 1);
  ptx::fence_proxy_async(ptx::space_shared);

  const int64_t step = int64_t{gridDim.x} * kChunkBytes;
  int64_t next = int64_t{blockIdx.x} * kChunkBytes;
  int in_flight = 0;
  const auto refill = [&](int stage) {
    if (next >= bytes) return;
    const uint32_t size = bytes - next < kChunkBytes ? bytes - next : kChunkBytes;
    start_copy(&ring[stage * kChunkBytes], weights + next, size, &arrived[stage]);
    next += step;
    ++in_flight;
  };
  for (int stage = 0; stage < stages; ++stage) refill(stage);
  for (uint32_t parity = 0; in_flight > 0; parity ^= 1) {
    for (int stage = 0; stage < stages && in_flight > 0; ++stage) {
      while (!ptx::mbarrier_try_wait_parity(&arrived[stage], parity)) {
      }
      --in_flight;
      refill(stage);
    }
  }
}

// Both counts are of 16-byte vectors.
__global__ void floor_kernel(const uint4* weights, int64_t weight_count, uint4* output,
                             int64_t output_count, int stages) {
  if (threadIdx.x == 0) {
    read_weights(reinterpret_cast<const uint8_t*>(weights), weight_count * 16, stages);
  }
  if (threadIdx.x < kWarpThreads) return;
  const int64_t first = (int64_t{blockIdx.x} * kWriterThreads) + threadIdx.x - kWarpThreads;
  for (int64_t i = first; i < output_count; i += int64_t{gridDim.x} * kWriterThreads) {
    // Not zeros, which would cost the memory system less than real results do.
    const uint32_t noise = static_cast<uint32_t>(i) * 0x9e3779b9U;
    output[i] = make_uint4(noise, noise * 3, noise * 5, noise * 7);
  }
}

}  // namespace

Launch floor_launch(const Case& problem, const internal::Gpu& gpu) {
  const int stages = std::min(kMostStages, (gpu.shared_bytes / kChunkBytes) - 1);
  const int ring_bytes = stages * kChunkBytes;
  check_cuda(
      cudaFuncSetAttribute(floor_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, ring_bytes),
      "setting up the floor kernel");
  return [=](const Operands& operands, cudaStream_t stream) {
    const void* weights =
        problem.packed ? operands.packed.data : static_cast<const void*>(operands.weights);
    const size_t weight_bytes = problem.packed
                                    ? operands.packed.bytes
                                    : problem.weight_rows() * problem.k * sizeof(uint16_t);
    floor_kernel<<<gpu.sm_count, kWarpThreads + kWriterThreads, ring_bytes, stream>>>(
        static_cast<const uint4*>(weights), weight_bytes / sizeof(uint4),
        reinterpret_cast<uint4*>(operands.output), problem.output_bytes() / sizeof(uint4), stages);
    check_cuda(cudaGetLastError(), "launching the floor kernel");
  };
}

}  // namespace solgemm::cli
