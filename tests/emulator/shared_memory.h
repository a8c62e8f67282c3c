// A cluster's shared memory, and the barriers in it. As on a GPU, an address holds its CTA's rank.
#pragma once

#include <cstdint>

#include "emulator/threads.h"

namespace solgemm::test::emulator {

inline constexpr uint32_t kSharedStart = 1024;
inline constexpr int kRankShift = 24;

// Every byte is 0xff, which is NaN in every type.
void reset_shared_memory(uint32_t ctas, uint32_t bytes);

constexpr uint32_t in_cta(uint32_t address, uint32_t rank) {
  return (address % (1U << kRankShift)) | (rank << kRankShift);
}

// For what may name only the thread's own CTA.
uint32_t own(uint32_t address);

// `size` is a power of two, to which the address must be aligned.
uint8_t* shared_bytes(uint32_t address, uint32_t size);

// In the thread's own CTA.
template <typename Value>
Value& shared(uint32_t address) {
  return *reinterpret_cast<Value*>(shared_bytes(own(address), sizeof(Value)));
}

// Of a copy or a message.
inline uint32_t latency_ns() { return 200 + (random_bits() % 1500); }

// The mbarrier instructions. Only arrivals and bytes may go to another CTA.
void init_barrier(uint32_t barrier, int arrivals);
void arrive(uint32_t barrier, uint32_t expected_bytes = 0);
void complete_bytes(uint32_t barrier, uint32_t bytes);
bool phase_is_over(uint32_t barrier, uint32_t parity);
void wait_barrier(uint32_t barrier, uint32_t parity);

// As phase_is_over, for a thread that may be spinning: the third try in a row waits.
bool poll_barrier(uint32_t barrier, uint32_t parity);

// st.async: 16 bytes to any CTA, which land later and are counted by a barrier of that CTA.
void send_vector(uint32_t target, uint32_t barrier, const void* source);

}  // namespace solgemm::test::emulator
