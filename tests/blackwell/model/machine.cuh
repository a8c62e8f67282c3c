// The modelled hardware and what is known of its use. All of it is in global memory, since a plan
// may take all shared memory.
#pragma once

#include "blackwell/model/decode.h"
#include "blackwell/model/hopper.cuh"
#include "blackwell/model/model.h"
#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/tiled_params.h"
#include "plan/blackwell/geometry.h"

namespace solgemm::test::model {

namespace ptx = internal::ptx;

inline constexpr uint32_t kLanes = 128;
inline constexpr uint32_t kColumns = 512;
inline constexpr uint32_t kStripColumns = 8;  // use is tracked in strips of all lanes
inline constexpr uint32_t kStrips = kColumns / kStripColumns;
inline constexpr uint32_t kBarrierSlots = internal::kControlBytes / internal::kBarrierBytes;
inline constexpr uint32_t kQueueLength = 256;
inline constexpr uint32_t kLoadColumns = 16;
inline constexpr uint32_t kLoadRegisters = 8;
inline constexpr int kMostLoadsInFlight = 4;

// An MMA, or with no columns a commit. Commands are numbered from 1 in the order of issue.
struct Command {
  SharedOperand rows{};
  SharedOperand columns{};
  Instruction instruction{};
  uint32_t first_column = 0;
  bool accumulate = false;
  uint32_t barrier = 0;
};

struct Load {
  float* registers;
  Cell first;
};

struct ThreadState {
  uint32_t known_done;        // the last commit whose arrival it has waited for
  uint32_t full_stages;       // a bit for each that it has waited for and not yet committed
  bool needs_fence;           // it has waited on a barrier since its last fence
  bool has_free_accumulator;  // that it has waited for and not yet begun
  bool gave_up;
  uint32_t relayed_copies;
  int load_count;
  Load loads[kMostLoadsInFlight];
  uint64_t strips_read[2];  // of each half of its quarter: waited for, not yet fenced
};

struct Sm {
  // Of the call.
  uint32_t shared_start;
  internal::SharedLayout shared;
  const internal::DenseParams* params;
  bool plain;                // the weights are the MMA's columns
  uint32_t token_box_bytes;  // that are fetched
  uint32_t tail_box_bytes;
  uint32_t weight_copy_bytes;
  uint32_t edge_bytes;
  uint32_t run_stages;
  uint32_t stage_stride;  // of the weights, within a run

  volatile bool started;
  volatile bool finished;

  volatile uint32_t first_column;
  volatile uint32_t columns;  // 0 while none is allocated
  bool stopped_allocating;
  int allocating_threads;
  int freeing_threads;

  volatile uint32_t last_mma[kStrips];
  volatile uint32_t heights[kStrips];  // of that MMA, in this CTA
  uint32_t releases[kStrips];          // one for each thread and load since the strip's last MMA
  volatile uint32_t last_commit[kBarrierSlots];

  volatile uint32_t issued;
  volatile uint32_t done;
  volatile bool has_command;
  Command queue[kQueueLength];

  ThreadState threads[internal::blackwell::kThreads];
};

struct TensorMemory {
  volatile float cells[kLanes][kColumns];
};

struct Machine {
  Sm* sms;  // one for each CTA, as the tensor memories
  TensorMemory* memories;
  Sabotage sabotage;
  Misuses misuses;
};

// NOLINTNEXTLINE(misc-definitions-in-headers): one source of a program includes this
__device__ Machine machine{};

// The members of an MMA's group are neighbours along x. The parts of K lie along y.
__device__ inline uint32_t own_member() { return gridDim.y == 1 ? ptx::cluster_rank() : 0; }

__device__ inline int rank_of_member(uint32_t member) {
  return static_cast<int>(ptx::cluster_rank() - own_member() + member);
}

__device__ inline uint32_t own_cta() { return (blockIdx.y * gridDim.x) + blockIdx.x; }

__device__ inline uint32_t cta_of_member(uint32_t member) {
  return own_cta() - own_member() + member;
}

__device__ inline Sm& sm_of_member(uint32_t member) { return machine.sms[cta_of_member(member)]; }
__device__ inline Sm& this_sm() { return machine.sms[own_cta()]; }
__device__ inline ThreadState& this_thread() { return this_sm().threads[threadIdx.x]; }

// Misuse is noted and the kernel goes on, so that it ends in order.
__device__ inline bool expect(bool rule_holds, Misuse otherwise) {
  if (!rule_holds) atomicOr(&machine.misuses, 1U << static_cast<int>(otherwise));
  return rule_holds;
}

// Gives up in the end. Counting polls, not time, keeps a shared or slowed GPU from looking stuck.
template <typename Condition>
__device__ bool poll(const Condition& condition, int patience = 1) {
#pragma unroll 1
  for (int i = 0; i < patience * hopper::kPolls; ++i) {
    if (condition()) {
      __threadfence();
      return true;
    }
    __nanosleep(hopper::kPauseNs);
  }
  return expect(false, Misuse::kTimeout);
}

// Of a barrier in this CTA.
__device__ inline uint32_t slot_of(uint32_t barrier) {
  const Sm& sm = this_sm();
  return (barrier - sm.shared_start - sm.shared.barriers) / internal::kBarrierBytes % kBarrierSlots;
}

}  // namespace solgemm::test::model
