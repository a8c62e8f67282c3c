// The raw instructions that decoding needs. Most are predicated, to spare a stage any branch.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace solgemm::internal::ptx {

// Makes the compiler compute a value here, and not again or later.
__device__ inline void pin(uint32_t& value) { asm volatile("" : "+r"(value)); }

// Zero unless wanted. Volatile, so that the compiler starts it here and not where it is used.
template <typename Word>
__device__ uint32_t load_constant_if(bool wanted, const Word* address) {
  uint32_t value = 0;
#define SOLGEMM_LOAD(type)                                                                  \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.nc." type " %0, [%2]; }" \
               : "+r"(value)                                                                \
               : "r"(int{wanted}), "l"(address))
  if constexpr (sizeof(Word) == 1) {
    SOLGEMM_LOAD("u8");
  } else {
    SOLGEMM_LOAD("u32");
  }
#undef SOLGEMM_LOAD
  return value;
}

// Starts to copy a word to shared memory, or else writes `otherwise` there.
__device__ inline void copy_word_or(bool wanted, uint32_t target, const uint32_t* source,
                                    uint32_t otherwise) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.ca.shared.global [%1], [%2], 4;\n"
      "@!p st.shared.b32 [%1], %3; }" ::"r"(int{wanted}),
      "r"(target), "l"(source), "r"(otherwise)
      : "memory");
}

// For this thread's copy_word_or.
__device__ inline void wait_for_small_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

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

__device__ inline void store_shared_vector(uint32_t address, const uint4& vector) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(vector.x),
               "r"(vector.y), "r"(vector.z), "r"(vector.w)
               : "memory");
}

__device__ inline void load_shared_word_if(bool wanted, uint32_t address, uint32_t& word) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.shared.b32 %0, [%2]; }"
               : "+r"(word)
               : "r"(int{wanted}), "r"(address)
               : "memory");
}

__device__ inline void load_shared_vector_if(bool wanted, uint32_t address, uint4& vector) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.shared.v4.b32 {%0, %1, %2, %3}, [%5]; }"
               : "+r"(vector.x), "+r"(vector.y), "+r"(vector.z), "+r"(vector.w)
               : "r"(int{wanted}), "r"(address)
               : "memory");
}

__device__ inline void load_shared_byte_if(bool wanted, uint32_t address, uint32_t& byte) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.shared.u8 %0, [%2]; }"
               : "+r"(byte)
               : "r"(int{wanted}), "r"(address)
               : "memory");
}

__device__ inline void store_shared_byte_if(bool wanted, uint32_t address, uint32_t low_byte) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.b8 [%1], %2; }" ::"r"(int{wanted}),
      "r"(address), "r"(low_byte)
      : "memory");
}

}  // namespace solgemm::internal::ptx
