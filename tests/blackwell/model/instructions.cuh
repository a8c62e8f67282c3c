// The model of ptx::Tcgen05. Its rules rest on what each thread has waited for and fenced, so a
// breach is reported even when the timing happens to be kind.
#pragma once

#include "blackwell/model/tensor_core.cuh"
#include "blackwell/model/waits.cuh"

namespace solgemm::test::model {

// In a pair each loader has a barrier that stands in for the peer's, at the end of the control
// bytes.
inline constexpr int kRelayBarriers =
    internal::kControlBytes - (kLoaders * internal::kBarrierBytes);

__device__ inline uint32_t relay_barrier(const Sm& sm, uint32_t loader) {
  return sm.shared_start + sm.shared.barriers + kRelayBarriers + (loader * internal::kBarrierBytes);
}

template <int kGroup>
struct Tcgen05Model {
  static constexpr int kCtas = kGroup;

  // Hands out the highest columns, so that a kernel that assumes address 0 fails.
  __device__ static void allocate(uint32_t slot, uint32_t columns) {
    Sm& sm = this_sm();
    expect_peer_started();
    if (atomicAdd(&sm.allocating_threads, 1) != 0) return;
    const bool legal = columns >= 32 && columns <= kColumns && __popc(columns) == 1;
    if (!expect(legal && !sm.stopped_allocating, Misuse::kBadAllocation)) return;
    sm.first_column = kColumns - columns;
    sm.columns = columns;
    *static_cast<volatile uint32_t*>(__cvta_shared_to_generic(slot)) = kColumns - columns;
    __threadfence();
  }

  __device__ static void stop_allocating() {
    __syncwarp();
    this_sm().stopped_allocating = true;
  }

  __device__ static void deallocate(uint32_t address, uint32_t columns) {
    Sm& sm = this_sm();
    if (atomicAdd(&sm.freeing_threads, 1) != 0) return;
    expect(address == sm.first_column && columns == sm.columns, Misuse::kBadAllocation);
    sm.columns = 0;  // first: after the loop, nvcc 13.0 gives this store a wrong address
    for (uint32_t strip = 0; strip < kStrips; ++strip) discard(sm, strip);
  }

  __device__ static void multiply(uint32_t sums, uint64_t rows, uint64_t columns,
                                  uint32_t instruction, bool accumulate) {
    const Cell first = decode_cell(sums);
    const Command mma{.rows = decode_shared(rows),
                      .columns = decode_shared(columns),
                      .instruction = decode_instruction(instruction, kGroup),
                      .first_column = first.column,
                      .accumulate = accumulate};
    expect(!this_thread().needs_fence, Misuse::kMissingFence);
    if (!expect(first.lane == 0, Misuse::kOutsideAllocation) || !can_run(mma)) return;
    expect_stage_full(this_sm().plain ? mma.columns : mma.rows);
    if (!accumulate) {
      expect(this_thread().has_free_accumulator, Misuse::kLostBeforeRelease);
      this_thread().has_free_accumulator = false;
    }
    const uint32_t number = this_sm().issued + 1;
    const uint32_t end = (first.column + mma.instruction.n) / kStripColumns;
    for (int member = 0; member < kGroup; ++member) {
      Sm& sm = sm_of_member(member);
#pragma unroll 1
      for (uint32_t strip = first.column / kStripColumns; strip < end; ++strip) {
        if (!mma.accumulate) discard(sm, strip);
        sm.last_mma[strip] = number;
        sm.heights[strip] = mma.instruction.m / kGroup;
      }
    }
    issue(mma);
  }

  __device__ static void commit(uint32_t barrier) {
    const uint32_t stage = slot_of(barrier) - internal::kMaxStages;
    if (stage < internal::kMaxStages) this_thread().full_stages &= ~(1U << stage);
    issue({.barrier = barrier});
  }

  // The registers hold NaN until the wait, which is as late as the hardware may read.
  __device__ static void start_load(uint32_t address, float (&sums)[kLoadRegisters]) {
    const Sm& sm = this_sm();
    ThreadState& thread = this_thread();
    const Cell first = decode_cell(address);
    const uint32_t quarter = threadIdx.x / internal::kWarpThreads % internal::kWarpgroupWarps;
    for (float& sum : sums) sum = __int_as_float(-1);
    if (!expect(first.lane % 16 == 0 && first.lane / 32 == quarter, Misuse::kOutsideQuarter) ||
        !expect(is_allocated(sm, first.column, kLoadColumns), Misuse::kOutsideAllocation) ||
        !expect(thread.load_count < kMostLoadsInFlight, Misuse::kLostBeforeRelease)) {
      return;
    }
    expect(!thread.needs_fence, Misuse::kMissingFence);
    for (uint32_t column = 0; column < kLoadColumns; column += kStripColumns) {
      const uint32_t writer = sm.last_mma[(first.column + column) / kStripColumns];
      // The last strip may be one that no MMA writes.
      expect((writer != 0 || column > 0) && writer < thread.known_done, Misuse::kReadBeforeCommit);
    }
    thread.loads[thread.load_count++] = {sums, first};
  }

  __device__ static void wait_for_loads() {
    ThreadState& thread = this_thread();
#pragma unroll 1
    while (thread.load_count > 0) {
      const Load load = thread.loads[--thread.load_count];
      for (uint32_t reg = 0; reg < kLoadRegisters; ++reg) {
        const Cell cell = loaded_cell(load.first, ptx::lane(), reg);
        load.registers[reg] = machine.memories[own_cta()].cells[cell.lane][cell.column];
        thread.strips_read[load.first.lane / 16 % 2] |= 1ULL << (cell.column / kStripColumns);
      }
    }
  }

  // Only now may another thread count on the loads that were waited for.
  __device__ static void fence_before_sync() {
    for (uint64_t& strips : this_thread().strips_read) {
      for (; strips != 0; strips &= strips - 1) {
        atomicAdd(&this_sm().releases[__ffsll(static_cast<int64_t>(strips)) - 1], 1);
      }
    }
    __threadfence();
  }

  __device__ static void fence_after_sync() {
    __threadfence();
    this_thread().needs_fence = false;
  }

  __device__ static void pair_load_2d(const ptx::TmaCopy& copy, int column, int row) {
    pair_load(copy, [&](const ptx::TmaCopy& real) { ptx::tma_load_2d(real, column, row); });
  }

  __device__ static void pair_load_5d(const ptx::TmaCopy& copy, int4 corner) {
    pair_load(copy, [&](const ptx::TmaCopy& real) { ptx::tma_load_5d(real, corner); });
  }

 private:
  __device__ static void expect_peer_started() {
    const auto own = static_cast<int>(own_member());
    for (int member = 0; member < kGroup; ++member) {
      expect(member == own || sm_of_member(member).started, Misuse::kPeerNotStarted);
    }
  }

  __device__ static bool is_allocated(const Sm& sm, uint32_t first_column, uint32_t columns) {
    return first_column % kStripColumns == 0 && first_column >= sm.first_column &&
           first_column + columns <= sm.first_column + sm.columns;
  }

  __device__ static bool is_in_shared_memory(const SharedOperand& operand, uint32_t rows) {
    const Sm& sm = this_sm();
    const uint32_t start = descriptor_address_of(sm.shared_start);
    return operand.start >= start &&
           operand.address(rows - 1, 0) < start + sm.shared.total_bytes - internal::kControlBytes;
  }

  __device__ static bool can_run(const Command& mma) {
    const uint32_t n = mma.instruction.n;
    return expect(mma.rows.valid && mma.columns.valid, Misuse::kBadSharedDescriptor) &&
           expect(mma.instruction.valid, Misuse::kBadInstructionDescriptor) &&
           expect(is_in_shared_memory(mma.rows, mma.instruction.m / kGroup) &&
                      is_in_shared_memory(mma.columns, n / kGroup),
                  Misuse::kOutsideSharedMemory) &&
           expect(is_allocated(sm_of_member(0), mma.first_column, n) &&
                      is_allocated(sm_of_member(kGroup - 1), mma.first_column, n),
                  Misuse::kOutsideAllocation);
  }

  __device__ static void expect_stage_full(const SharedOperand& weights) {
    const Sm& sm = this_sm();
    const uint32_t offset = weights.start - descriptor_address_of(sm.shared_start);
    const uint32_t run_bytes = sm.run_stages * sm.shared.weight_stage_bytes;
    const uint32_t stage =
        (offset / run_bytes * sm.run_stages) + (offset % run_bytes / sm.stage_stride);
    expect(stage < internal::kMaxStages && (this_thread().full_stages >> stage) % 2 == 1,
           Misuse::kStageNotWaitedFor);
  }

  // Sums may be overwritten or freed once every thread of every slab has read and released them.
  __device__ static void discard(Sm& sm, uint32_t strip) {
    const uint32_t readers = sm.heights[strip] / kSlabLanes * internal::kWarpThreads;
    const uint32_t releases = atomicExch(&sm.releases[strip], 0);
    expect(sm.last_mma[strip] == 0 || releases == readers, Misuse::kLostBeforeRelease);
  }

  __device__ static void issue(const Command& command) {
    Sm& sm = this_sm();
    const uint32_t number = sm.issued + 1;
    if (!expect(own_member() == 0, Misuse::kWrongGroup)) return;
    if (!poll([&] { return number - sm.done <= kQueueLength; })) return;
    sm.queue[number % kQueueLength] = command;
    __threadfence();
    sm.issued = number;
  }

  // Hopper's TMA signals only the CTA that it writes to. So a copy that names the peer's barrier
  // lands on one of the model's own, and its bytes are passed on.
  template <typename RealCopy>
  __device__ static void pair_load(ptx::TmaCopy copy, const RealCopy& start) {
    const Sm& sm = this_sm();
    expect(kGroup == 2, Misuse::kWrongGroup);
    expect_peer_started();
    const uint32_t barrier = copy.barrier;
    if (barrier == ptx::in_cta(barrier, ptx::cluster_rank())) {
      start(copy);
      return;
    }
    uint32_t bytes = sm.weight_copy_bytes;
    if (copy.map == &sm.params->tokens.map) bytes = sm.token_box_bytes;
    if (copy.map == &sm.params->tokens.tail_map) bytes = sm.tail_box_bytes;
    if (copy.map == &sm.params->weight_maps.edge_groups) bytes = sm.edge_bytes;
    if (copy.map == &sm.params->weight_maps.edge_rows) bytes -= sm.edge_bytes;
    copy.barrier = relay_barrier(sm, loading_warp());
    ptx::arrive_expecting(copy.barrier, bytes);
    start(copy);
    bounded_wait(copy.barrier, this_thread().relayed_copies++ % 2);
    hopper::complete_bytes(barrier, bytes);
  }
};

}  // namespace solgemm::test::model
