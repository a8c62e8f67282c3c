// TMA's copies. Shared memory goes by 32-bit address.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/ptx/threads.cuh"

namespace solgemm::internal::ptx {

struct TmaCopy {
  const CUtensorMap* map;
  uint32_t destination;
  uint32_t barrier;
  uint64_t policy;
};

__device__ inline void prefetch_tensor_map(const CUtensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ inline void tma_load_2d(const TmaCopy& copy, int column, int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%4, %5}], [%2], %3;" ::"r"(copy.destination),
      "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(column), "r"(row)
      : "memory");
}

__device__ inline uint16_t whole_cluster() { return (1U << cluster_size()) - 1; }

// Writes to, and signals, the same places in every CTA of the cluster.
__device__ inline void tma_multicast_2d(const TmaCopy& copy, int column, int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%4, %5}], [%2], %6, %3;" ::"r"(
          copy.destination),
      "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(column), "r"(row),
      "h"(whole_cluster())
      : "memory");
}

// From a map of packed units, whose first coordinate is always 0.
__device__ inline void tma_load_3d(const TmaCopy& copy, int row_group, int box) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {0, %4, %5}], [%2], %3;" ::"r"(copy.destination),
      "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(row_group), "r"(box)
      : "memory");
}

// From a map of groups of dense weights, whose second coordinate is always 0.
__device__ inline void tma_load_5d(const TmaCopy& copy, int4 corner) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%4, 0, %5, %6, %7}], [%2], %3;" ::"r"(copy.destination),
      "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(corner.x), "r"(corner.y),
      "r"(corner.z), "r"(corner.w)
      : "memory");
}

__device__ inline void tma_multicast_5d(const TmaCopy& copy, int4 corner) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%4, 0, %5, %6, %7}], [%2], %8, %3;" ::"r"(
          copy.destination),
      "l"(copy.map), "r"(copy.barrier), "l"(copy.policy), "r"(corner.x), "r"(corner.y),
      "r"(corner.z), "r"(corner.w), "h"(whole_cluster())
      : "memory");
}

}  // namespace solgemm::internal::ptx
