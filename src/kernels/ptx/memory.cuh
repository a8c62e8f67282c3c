// Loads, stores and cp.async. Shared memory goes by 32-bit address.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace solgemm::internal::ptx {

// The start of the CTA's shared memory, on the 1024-byte boundary that the swizzle needs.
__device__ inline uint32_t shared_base() {
  extern __shared__ __align__(1024) unsigned char shared_memory[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory));
}

// L2

__device__ inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// How long L2 keeps what a copy reads.
__device__ inline uint64_t cache_policy(bool evict_first) {
  uint64_t policy = 0;
  if (evict_first) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

// cp.async

// From sm_90 on, ptxas 13.0 encodes an illegal instruction if a copy with a policy adds a uniform
// register to its target. The mask changes no bit, and keeps that sum out of the copy.
__device__ inline uint32_t in_one_register(uint32_t target) {
  asm("and.b32 %0, %0, -8;" : "+r"(target));
  return target;
}

__device__ inline void copy_chunk(uint32_t target, const void* source) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(target), "l"(source)
               : "memory");
}

__device__ inline void copy_chunk(uint32_t target, const void* source, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   in_one_register(target)),
               "l"(source), "l"(policy)
               : "memory");
}

// If the chunk is wanted but does not exist, writes zeros and reads nothing.
__device__ inline void copy_chunk_or_zeros_if(bool wanted, bool exists, uint32_t target,
                                              const void* source) {
  asm volatile(
      "{ .reg .pred p, absent; setp.ne.b32 p, %2, 0; setp.eq.b32 absent, %3, 0;\n"
      "@p cp.async.cg.shared.global [%0], [%1], 16, absent; }"
      :
      : "r"(target), "l"(source), "r"(int{wanted}), "r"(int{exists})
      : "memory");
}

// Of 16 or 8 bytes. If they are not wanted, writes zeros and reads nothing.
template <int kBytes>
__device__ void copy_or_zeros(bool wanted, uint32_t target, const void* source, uint64_t policy) {
#define SOLGEMM_COPY(level)                                                                \
  asm volatile("{ .reg .pred p; setp.eq.b32 p, %3, 0; cp.async." level                     \
               ".shared.global.L2::cache_hint.L2::128B [%0], [%1], %4, p, %2; }"           \
               :                                                                           \
               : "r"(in_one_register(target)), "l"(source), "l"(policy), "r"(int{wanted}), \
                 "n"(kBytes)                                                               \
               : "memory")
  if constexpr (kBytes == 16) {
    SOLGEMM_COPY("cg");
  } else {
    SOLGEMM_COPY("ca");
  }
#undef SOLGEMM_COPY
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Global memory

// These two are for what an overlapped kernel wrote: they stay behind the wait, and pass L1 by.

__device__ inline int load_fresh_word_or(int otherwise, bool wanted, const int* address) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.cg.b32 %0, [%2]; }"
               : "+r"(otherwise)
               : "r"(int{wanted}), "l"(address)
               : "memory");
  return otherwise;
}

// Zeros unless wanted.
__device__ inline uint4 load_fresh_chunk_if(bool wanted, const void* source) {
  uint4 chunk{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%5]; }"
      : "+r"(chunk.x), "+r"(chunk.y), "+r"(chunk.z), "+r"(chunk.w)
      : "r"(int{wanted}), "l"(source)
      : "memory");
  return chunk;
}

// Zero unless wanted. Volatile, so that the compiler starts it here and not where it is used.
__device__ inline uint32_t load_constant_byte_if(bool wanted, const uint8_t* address) {
  uint32_t value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.nc.u8 %0, [%2]; }"
               : "+r"(value)
               : "r"(int{wanted}), "l"(address));
  return value;
}

__device__ inline uint32_t load_constant_word_if(bool wanted, const uint32_t* address) {
  uint32_t value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.nc.b32 %0, [%2]; }"
               : "+r"(value)
               : "r"(int{wanted}), "l"(address));
  return value;
}

// Zeros unless wanted.
__device__ inline uint4 load_chunk_if(bool wanted, const void* source) {
  uint4 chunk{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.L2::256B.v4.b32 {%0, %1, %2, %3}, [%5]; }"
      : "+r"(chunk.x), "+r"(chunk.y), "+r"(chunk.z), "+r"(chunk.w)
      : "r"(int{wanted}), "l"(source));
  return chunk;
}

// From shared memory: 0, 2, 4 or 8 bytes. Predicated, since branches would cost more code.
__device__ inline void copy_to_global(void* target, uint32_t source, int bytes) {
  asm volatile(
      "{ .reg .pred two, four, eight; .reg .b32 low, high; mov.b32 low, 0; mov.b32 high, 0;\n"
      "setp.eq.b32 two, %2, 2; setp.eq.b32 four, %2, 4; setp.eq.b32 eight, %2, 8;\n"
      "@two ld.shared.u16 low, [%1]; @four ld.shared.b32 low, [%1];\n"
      "@eight ld.shared.v2.b32 {low, high}, [%1];\n"
      "@two st.global.u16 [%0], low; @four st.global.b32 [%0], low;\n"
      "@eight st.global.v2.b32 [%0], {low, high}; }" ::"l"(target),
      "r"(source), "r"(bytes)
      : "memory");
}

__device__ inline void store_global_vector(void* address, const uint4& vector) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(vector.x),
               "r"(vector.y), "r"(vector.z), "r"(vector.w)
               : "memory");
}

// Shared memory

__device__ inline uint32_t load_shared_word(uint32_t address) {
  uint32_t word = 0;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

__device__ inline uint2 load_shared_pair(uint32_t address) {
  uint2 pair;
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
               : "=r"(pair.x), "=r"(pair.y)
               : "r"(address)
               : "memory");
  return pair;
}

// Zeros unless wanted.
__device__ inline uint2 load_shared_pair_if(bool wanted, uint32_t address) {
  uint2 pair{};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.shared.v2.b32 {%0, %1}, [%3]; }"
               : "+r"(pair.x), "+r"(pair.y)
               : "r"(int{wanted}), "r"(address)
               : "memory");
  return pair;
}

__device__ inline uint4 load_shared_vector(uint32_t address) {
  uint4 vector;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
               : "r"(address)
               : "memory");
  return vector;
}

__device__ inline void store_shared_vector(uint32_t target, const uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(target), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ inline void store_shared_word(uint32_t target, uint32_t word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(target), "r"(word) : "memory");
}

__device__ inline void store_shared_pair(uint32_t target, uint2 pair) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(target), "r"(pair.x), "r"(pair.y)
               : "memory");
}

// Four 8 x 8 matrices of 16-bit values; lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline void store_matrices(uint32_t address, const uint4& matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(matrices.x), "r"(matrices.y), "r"(matrices.z), "r"(matrices.w)
               : "memory");
}

// The same, but lane l gives the address of a column.
__device__ inline void store_matrices_transposed(uint32_t address, const uint4& matrices) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(matrices.x), "r"(matrices.y), "r"(matrices.z), "r"(matrices.w)
      : "memory");
}

}  // namespace solgemm::internal::ptx
