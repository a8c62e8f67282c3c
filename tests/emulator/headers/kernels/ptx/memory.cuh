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

inline void copy_word_or_zero(bool wanted, uint32_t target, const uint32_t* source) {
  copy_or_zeros<sizeof *source>(wanted, target, source);
}

inline void copy_word_if(bool wanted, uint32_t target, const uint32_t* source) {
  if (wanted) copy_word_or_zero(true, target, source);
}

inline void commit_word_copies() { emulator::commit_async_copies(); }

template <int kPending>
void wait_for_word_copies() {
  emulator::wait_for_async_copies(kPending);
}

inline void wait_for_copies() { emulator::wait_for_all_async_copies(); }

inline uint32_t load_constant_byte_if(bool wanted, const uint8_t* address) {
  return wanted ? *address : 0;
}

inline uint4 load_chunk_if(bool wanted, const void* source) {
  uint4 chunk{};
  if (wanted) emulator::load_global(&chunk, source, sizeof chunk);
  return chunk;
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

inline void store_shared_vector(uint32_t target, const uint32_t (&words)[4]) {
  shared<uint4>(target) = {words[0], words[1], words[2], words[3]};
}

inline void clear_shared_vector_if(bool wanted, uint32_t address) {
  if (wanted) shared<uint4>(address) = {};
}

inline void set_shared_bits_if(bool wanted, uint32_t address, uint32_t bits) {
  if (wanted) shared<uint32_t>(address) |= bits;
}

inline void store_matrices(uint32_t address, const uint4& matrices) {
  emulator::store_matrices(address, std::bit_cast<emulator::FourMatrices>(matrices), false);
}

inline void store_matrices_transposed(uint32_t address, const uint4& matrices) {
  emulator::store_matrices(address, std::bit_cast<emulator::FourMatrices>(matrices), true);
}

}  // namespace solgemm::internal::ptx
