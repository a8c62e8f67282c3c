// Small wgmma pipelines for test_check_sass.py to compile. They are never run.
#include <cstdint>

namespace {

__device__ void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

__device__ void multiply(float4& sums, const uint4& a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8,"
      " 1, 1, 1, 0;"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}

__device__ void step(float4& sums, const uint4& a, uint64_t b) {
  fence();
  multiply(sums, a, b);
  multiply(sums, a, b + 2);
  commit();
}

}  // namespace

// A comes from registers, and one group stays in flight.
extern "C" __global__ void pipelined(float4* out, const uint4* a, uint64_t b, int steps) {
  float4 sums = out[threadIdx.x];
  const uint4 fragment = a[threadIdx.x];
#pragma unroll 1
  for (int i = 0; i < steps; ++i) {
    step(sums, fragment, b + i);
    wait<1>();
  }
  step(sums, fragment, b);
  wait<0>();
  out[threadIdx.x] = sums;
}

// Touching the sums between two wgmmas makes ptxas wait after each.
extern "C" __global__ void serialised(float4* out, const uint4* a, uint64_t b) {
  float4 sums = out[threadIdx.x];
  const uint4 fragment = a[threadIdx.x];
  fence();
  multiply(sums, fragment, b);
  sums.x *= 3;
  multiply(sums, fragment, b + 2);
  commit();
  wait<0>();
  out[threadIdx.x] = sums;
}
