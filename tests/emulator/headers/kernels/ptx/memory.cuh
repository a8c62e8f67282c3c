// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cstdint>

#include "emulator/async_copies.h"
#include "emulator/fragments.h"
#include "emulator/global_memory.h"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::ptx {

using emulator::shared;

inline uint32_t shared_base() { return in_cta(emulator::kSharedStart, cluster_rank()); }

// There is no cache.
inline void prefetch_line(const void* /*address*/) {}
inline uint64_t cache_policy(bool /*evict_first*/) { return 0; }

template <int kBytes>
void copy_or_zeros(bool wanted, uint32_t target, const void* source, uint64_t /*policy*/ = 0) {
  emulator::start_async_copy(target, wanted ? source : nullptr, kBytes);
}

inline void copy_chunk(uint32_t target, const void* source, uint64_t /*policy*/ = 0) {
  copy_or_zeros<sizeof(uint4)>(true, target, source);
}

inline void copy_chunk_or_zeros_if(bool wanted, bool exists, uint32_t target, const void* source) {
  if (wanted) copy_or_zeros<sizeof(uint4)>(exists, target, source);
}

inline void wait_for_copies() { emulator::wait_for_all_async_copies(); }

inline uint32_t load_constant_byte_if(bool wanted, const uint8_t* address) {
  return wanted ? *address : 0;
}

inline uint32_t load_constant_word_if(bool wanted, const uint32_t* address) {
  uint32_t word = 0;
  if (wanted) emulator::load_global(&word, address, sizeof word);
  return word;
}

inline uint4 load_chunk_if(bool wanted, const void* source) {
  uint4 chunk{};
  if (wanted) emulator::load_global(&chunk, source, sizeof chunk);
  return chunk;
}

inline int load_fresh_word_or(int otherwise, bool wanted, const int* address) {
  if (wanted) emulator::load_global(&otherwise, address, sizeof otherwise);
  return otherwise;
}

inline uint4 load_fresh_chunk_if(bool wanted, const void* source) {
  return load_chunk_if(wanted, source);
}

inline void copy_to_global(void* target, uint32_t source, int bytes) {
  if (bytes == 0) return;
  emulator::store_global(target, emulator::shared_bytes(emulator::own(source), bytes), bytes);
}

inline void store_global_vector(void* address, const uint4& vector) {
  emulator::store_global(address, &vector, sizeof vector);
}

inline uint32_t load_shared_word(uint32_t address) { return shared<uint32_t>(address); }
inline uint2 load_shared_pair(uint32_t address) { return shared<uint2>(address); }
inline uint4 load_shared_vector(uint32_t address) { return shared<uint4>(address); }

inline uint2 load_shared_pair_if(bool wanted, uint32_t address) {
  return wanted ? load_shared_pair(address) : uint2{};
}

inline void store_shared_vector(uint32_t target, const uint32_t (&words)[4]) {
  shared<uint4>(target) = {words[0], words[1], words[2], words[3]};
}

inline void store_shared_word(uint32_t target, uint32_t word) { shared<uint32_t>(target) = word; }
inline void store_shared_pair(uint32_t target, uint2 pair) { shared<uint2>(target) = pair; }

inline void store_matrices(uint32_t address, const uint4& matrices) {
  emulator::store_matrices(address, std::bit_cast<emulator::FourMatrices>(matrices), false);
}

inline void store_matrices_transposed(uint32_t address, const uint4& matrices) {
  emulator::store_matrices(address, std::bit_cast<emulator::FourMatrices>(matrices), true);
}

}  // namespace solgemm::internal::ptx
