#pragma once

#include "kernels/blackwell/variant.cuh"
#include "kernels/pipeline/ring.cuh"

namespace solgemm::internal::blackwell {

// What follows the ring's barriers in shared memory.
inline constexpr int kAccumulatorFullBarriers = kRingBarrierBytes;
inline constexpr int kAccumulatorFreeBarriers =
    kAccumulatorFullBarriers + (kAccumulatorStages * kBarrierBytes);
inline constexpr int kAllocationSlot =
    kAccumulatorFreeBarriers + (kAccumulatorStages * kBarrierBytes);
inline constexpr int kReductionBarrier = kAllocationSlot + kBarrierBytes;
static_assert(kReductionBarrier + kBarrierBytes <= kControlBytes);

// One role's place in the ring of two accumulators. One is full, in every CTA of the group, when
// the multiplier's commit arrives. It is free, in the even CTA, when every storing warp of the
// group has arrived; they do so at the start too, so no MMA precedes either CTA's allocation.
template <typename Variant, typename Isa>
class Accumulators {
 public:
  // By one whole warp. A fence and a barrier of the group must follow.
  __device__ static void init_barriers(const DenseParams& params) {
    if (ptx::lane() >= 2 * kAccumulatorStages) return;
    ptx::init_barrier(control(params) + kAccumulatorFullBarriers + (ptx::lane() * kBarrierBytes),
                      ptx::lane() < kAccumulatorStages ? 1 : kStoringWarps * Isa::kCtas);
  }

  // By the multiplying warp and the storing warps together. Loading does not wait for it.
  __device__ Accumulators(const DenseParams& params, bool allocates) : control_(control(params)) {
    const int width = Variant::mma(params, params.schedule.tile_tokens).n;
    while (columns_ < kAccumulatorStages * width) columns_ *= 2;
    if (allocates) {
      Isa::allocate(control_ + kAllocationSlot, columns_);
      Isa::stop_allocating();
    }
    Isa::fence_before_sync();
    __barrier_sync_count(kAllocationBarrier, kStoringThreads + kWarpThreads);
    Isa::fence_after_sync();
    base_ = *static_cast<const uint32_t*>(__cvta_shared_to_generic(control_ + kAllocationSlot));
  }

  // By the warp that allocated, after a barrier of the group that follows every read.
  __device__ void deallocate() const {
    Isa::fence_after_sync();
    Isa::deallocate(base_, columns_);
  }

  [[nodiscard]] __device__ uint32_t address(int lane, int column) const {
    return base_ + (lane << 16) + (index() * (columns_ / kAccumulatorStages)) + column;
  }

  __device__ void wait_free() const { wait(kAccumulatorFreeBarriers); }
  __device__ void commit_full() const { Isa::commit(barrier(kAccumulatorFullBarriers)); }
  __device__ void wait_full() const { wait(kAccumulatorFullBarriers); }

  // By a whole storing warp that has waited for its loads.
  __device__ void release() const {
    Isa::fence_before_sync();
    __syncwarp();
    if (ptx::lane() == 0) ptx::arrive_in_cta(barrier(kAccumulatorFreeBarriers), Variant::leader());
    __syncwarp();
  }

  __device__ void advance() { ++uses_; }

 private:
  __device__ static uint32_t control(const DenseParams& params) {
    return ptx::shared_base() + params.pipeline.shared.barriers;
  }

  [[nodiscard]] __device__ uint32_t index() const { return uses_ % kAccumulatorStages; }

  [[nodiscard]] __device__ uint32_t barrier(int first) const {
    return control_ + first + (index() * kBarrierBytes);
  }

  __device__ void wait(int barriers) const {
    ptx::wait_barrier(barrier(barriers), uses_ / kAccumulatorStages % 2);
    Isa::fence_after_sync();
  }

  uint32_t control_;
  int columns_ = kFewestColumns;
  uint32_t base_ = 0;
  uint32_t uses_ = 0;
};

}  // namespace solgemm::internal::blackwell
