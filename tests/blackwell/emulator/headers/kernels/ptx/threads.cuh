// Found before the library's header of this name, which is in assembly and says what each does.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <cstring>

#include "blackwell/emulator/builtins.h"
#include "blackwell/emulator/tma.h"
#include "plan/geometry.h"

namespace solgemm::internal {

namespace emulator = test::emulator;

namespace ptx {

inline uint32_t shared_base() {
  return emulator::SharedMemory::in_cta(emulator::SharedMemory::kStart,
                                        emulator::place.cluster_rank);
}

using emulator::own;
using emulator::shared;

inline int lane() { return static_cast<int>(threadIdx.x % kWarpThreads); }
inline int warp() { return static_cast<int>(threadIdx.x / kWarpThreads); }

inline bool elect_one() {
  emulator::with_whole_warp([](const auto& /*lanes*/) {});
  return lane() == 0;
}

inline int cluster_rank() { return emulator::place.cluster_rank; }
inline int cluster_size() { return emulator::place.cluster_size; }
inline uint32_t cluster_index() { return emulator::place.cluster_index; }

inline uint32_t in_cta(uint32_t address, int rank) {
  return emulator::SharedMemory::in_cta(address, rank);
}

inline void cluster_arrive_relaxed() { emulator::arrive_on_cluster_barrier(); }
inline void cluster_wait() { emulator::wait_on_cluster_barrier(); }
inline void sync_threads(int barrier, uint32_t threads) { __barrier_sync_count(barrier, threads); }

// There is one kernel at a time, one order of memory, and no cache.
inline void wait_for_previous_kernel() {}
inline void wait_then_let_next_kernel_start() {}
inline void fence_barrier_init() {}
inline void prefetch_line(const void* /*address*/) {}
inline void prefetch_tensor_map(const CUtensorMap* /*map*/) {}
inline uint64_t cache_policy(bool /*evict_first*/) { return 0; }

inline void init_barrier(uint32_t barrier, int arrivals) {
  shared.init_barrier(own(barrier), arrivals);
}

inline void arrive_expecting(uint32_t barrier, uint32_t bytes) {
  shared.barrier(own(barrier)).arrive(static_cast<int>(bytes));
}

inline void arrive_in_cta(uint32_t barrier, int rank) {
  shared.barrier(in_cta(barrier, rank)).arrive();
}

inline void send_vector(uint32_t target, uint32_t barrier, const float* values) {
  const float4 vector{values[0], values[1], values[2], values[3]};
  emulator::later(emulator::latency_ns(), [=] {
    if (in_cta(target, 0) - target != in_cta(barrier, 0) - barrier) {
      emulator::fault("a vector and its barrier go to different CTAs");
    }
    shared.store(target, vector);
    shared.barrier(barrier).complete(sizeof vector);
  });
}

struct TmaCopy {
  const CUtensorMap* map;
  uint32_t destination;
  uint32_t barrier;
  uint64_t policy;
};

inline void tma_load_2d(const TmaCopy& copy, int column, int row) {
  emulator::start_copy(*copy.map, 2, {column, row}, own(copy.destination), own(copy.barrier));
}

inline void tma_load_5d(const TmaCopy& copy, int4 corner) {
  emulator::start_copy(*copy.map, 5, {corner.x, 0, corner.y, corner.z, corner.w},
                       own(copy.destination), own(copy.barrier));
}

template <typename... Operands>
void not_emulated(Operands... /*operands*/) {
  emulator::fault("the Blackwell kernel has no use for this copy");
}

inline void tma_load_3d(const TmaCopy& copy, int row_group, int box) {
  not_emulated(copy, row_group, box);
}

inline void tma_multicast_2d(const TmaCopy& copy, int column, int row) {
  not_emulated(copy, column, row);
}

inline void tma_multicast_5d(const TmaCopy& copy, int4 corner) { not_emulated(copy, corner); }

// Lane l holds elements 2 * (l % 4) and the next of row l / 4, of each matrix.
template <bool kTransposed>
void store_four_matrices(uint32_t address, const uint4& matrices) {
  struct Operands {
    uint32_t address;
    std::array<uint16_t, 8> elements;
  } operands{own(address), std::bit_cast<std::array<uint16_t, 8>>(matrices)};
  const auto store = [](const emulator::Lanes& lanes) {
    const auto of = [&](int index) { return *static_cast<Operands*>(lanes[index]); };
    for (int giver = 0; giver < kWarpThreads; ++giver) {
      std::array<uint16_t, 8> vector{};
      for (int i = 0; i < 8; ++i) {
        const auto [row, column] = kTransposed ? std::pair(i, giver % 8) : std::pair(giver % 8, i);
        vector[i] = of((4 * row) + (column / 2)).elements[(giver / 8 * 2) + (column % 2)];
      }
      shared.store(of(giver).address, vector);
    }
  };
  emulator::with_whole_warp(store, &operands);
}

inline void store_matrices(uint32_t address, const uint4& matrices) {
  store_four_matrices<false>(address, matrices);
}

inline void store_matrices_transposed(uint32_t address, const uint4& matrices) {
  store_four_matrices<true>(address, matrices);
}

inline uint4 load_shared_vector(uint32_t address) { return shared.load<uint4>(own(address)); }

inline void store_global(void* target, const void* source, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(target) % bytes != 0) emulator::fault("a store is misaligned");
  std::memcpy(target, source, bytes);
}

inline void copy_to_global(void* target, uint32_t source, int bytes) {
  if (bytes > 0) store_global(target, shared.at(own(source), bytes), bytes);
}

inline void store_global_vector(void* address, const uint4& vector) {
  store_global(address, &vector, sizeof vector);
}

}  // namespace ptx
}  // namespace solgemm::internal
