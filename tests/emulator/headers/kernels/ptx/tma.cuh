// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cstdint>

#include "emulator/tma.h"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::ptx {

struct TmaCopy {
  const CUtensorMap* map;
  uint32_t destination;
  uint32_t barrier;
  uint64_t policy;
};

inline void prefetch_tensor_map(const CUtensorMap* /*map*/) {}

inline uint16_t whole_cluster() { return (1U << cluster_size()) - 1; }

inline void tma_load(const TmaCopy& copy, int dimensions, emulator::Coordinates corner) {
  emulator::start_copy(*copy.map, dimensions, corner, emulator::own(copy.destination),
                       emulator::own(copy.barrier));
}

inline void tma_multicast(const TmaCopy& copy, int dimensions, emulator::Coordinates corner) {
  emulator::start_multicast(*copy.map, dimensions, corner, copy.destination, copy.barrier,
                            whole_cluster());
}

inline void tma_load_2d(const TmaCopy& copy, int column, int row) {
  tma_load(copy, 2, {column, row});
}

inline void tma_multicast_2d(const TmaCopy& copy, int column, int row) {
  tma_multicast(copy, 2, {column, row});
}

inline void tma_load_3d(const TmaCopy& copy, int row_group, int box) {
  tma_load(copy, 3, {0, row_group, box});
}

inline void tma_load_5d(const TmaCopy& copy, int4 corner) {
  tma_load(copy, 5, {corner.x, 0, corner.y, corner.z, corner.w});
}

inline void tma_multicast_5d(const TmaCopy& copy, int4 corner) {
  tma_multicast(copy, 5, {corner.x, 0, corner.y, corner.z, corner.w});
}

}  // namespace solgemm::internal::ptx
