// What nvcc gives device code without being asked.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "emulator/launch.h"
#include "emulator/shared_memory.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names
#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // only kernels with no clusters have such arrays
#define cudaLaunchKernelEx launch_emulated

template <typename Kernel, typename... Arguments>
cudaError_t launch_emulated(const cudaLaunchConfig_t* config, Kernel kernel,
                            const Arguments&... arguments) {
  return solgemm::test::emulator::launch(*config, [&] { kernel(arguments...); });
}

inline const uint3& threadIdx = solgemm::test::emulator::place.thread;
inline const uint3& blockIdx = solgemm::test::emulator::place.block;
inline const dim3& blockDim = solgemm::test::emulator::place.block_size;
inline const dim3& gridDim = solgemm::test::emulator::place.grid_size;

template <typename X, typename Y>
std::common_type_t<X, Y> min(X x, Y y) {
  return std::min<std::common_type_t<X, Y>>(x, y);
}

template <typename X, typename Y>
std::common_type_t<X, Y> max(X x, Y y) {
  return std::max<std::common_type_t<X, Y>>(x, y);
}

inline int __popc(uint32_t bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(int64_t bits) { return __builtin_ffsll(bits); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }

inline uint32_t __funnelshift_lc(uint32_t low, uint32_t high, uint32_t shift) {
  return (((uint64_t{high} << 32) | low) << min(shift, 32U)) >> 32;
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return __funnelshift_lc(low, high, shift % 32);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return ((uint64_t{high} << 32) | low) >> (shift % 32);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = (uint64_t{high} << 32) | low;
  uint32_t chosen = 0;
  for (int i = 0; i < 4; ++i) {
    chosen |= ((bytes >> ((selector >> (4 * i)) % 8 * 8)) & 0xff) << (8 * i);
  }
  return chosen;
}

// One thread runs at a time.
inline void __threadfence() {}

template <typename Word, typename Value>
Word atomicExch(Word* word, Value value) {
  return std::exchange(*word, value);
}

template <typename Word, typename Value>
Word atomicAdd(Word* word, Value value) {
  return std::exchange(*word, *word + value);
}

inline uint32_t atomicOr(uint32_t* word, uint32_t bits) {
  return std::exchange(*word, *word | bits);
}

inline int64_t clock64() { return solgemm::test::emulator::random_bits(); }
inline void __nanosleep(uint32_t ns) { solgemm::test::emulator::sleep_ns(ns); }
inline void __syncwarp() { solgemm::test::emulator::sync_warp(); }

inline void __barrier_sync_count(int barrier, int threads) {
  solgemm::test::emulator::sync_named_barrier(barrier, threads);
}

inline void __syncthreads() { __barrier_sync_count(0, static_cast<int>(blockDim.x)); }

// All masks name the whole warp.

template <typename Value>
Value __shfl_sync(uint32_t /*all*/, Value value, uint32_t source) {
  using solgemm::test::emulator::shuffle;
  return std::bit_cast<Value>(shuffle(std::bit_cast<uint32_t>(value), source));
}

template <typename Value>
Value __shfl_xor_sync(uint32_t all, Value value, uint32_t bits) {
  return __shfl_sync(all, value, threadIdx.x ^ bits);
}

template <typename Value>
Value __reduce_max_sync(uint32_t all, Value value) {
  for (uint32_t bits = 1; bits < 32; bits *= 2)
    value = max(value, __shfl_xor_sync(all, value, bits));
  return value;
}

template <typename Value>
Value __reduce_min_sync(uint32_t all, Value value) {
  return ~__reduce_max_sync(all, ~value);
}

inline uint32_t __match_any_sync(uint32_t /*all*/, uint32_t value) {
  return solgemm::test::emulator::lanes_with(value, value);
}

inline uint32_t __ballot_sync(uint32_t /*all*/, bool holds) {
  return solgemm::test::emulator::lanes_with(holds ? 1 : 0, 1);
}

inline void* __cvta_shared_to_generic(uint32_t address) {
  return solgemm::test::emulator::shared_bytes(address, 1);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
