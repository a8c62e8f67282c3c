#pragma once

#include "kernels/pipeline/params.h"
#include "kernels/ptx/barriers.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"

namespace solgemm::internal {

// One role's place in the ring of stages. A stage is full when all who fill it have arrived and the
// bytes that they expect have landed, and empty when all who read it, in any CTA, have arrived.
class Ring {
 public:
  __device__ explicit Ring(const Pipeline& pipeline)
      : pipeline_(pipeline),
        weights_(ptx::shared_base()),
        tokens_(ptx::shared_base() + pipeline.shared.tokens),
        masks_(ptx::shared_base() + pipeline.shared.masks),
        full_barrier_(ptx::shared_base() + pipeline.shared.barriers) {}

  // By one thread. The hardware sets up a warp's barriers one at a time, whichever lanes ask.
  __device__ static void init_barriers(const Pipeline& pipeline, int stage, int fillers,
                                       int readers) {
    const uint32_t full = ptx::shared_base() + pipeline.shared.barriers + (stage * kBarrierBytes);
    ptx::init_barrier(full, fillers);
    ptx::init_barrier(full + (kMaxStages * kBarrierBytes), readers);
  }

  [[nodiscard]] __device__ int place_in_run() const { return stage_ & (pipeline_.run_stages - 1); }
  [[nodiscard]] __device__ uint32_t weights() const { return weights_; }
  [[nodiscard]] __device__ uint32_t tokens() const { return tokens_; }
  [[nodiscard]] __device__ uint32_t masks() const { return masks_; }
  [[nodiscard]] __device__ uint32_t full_barrier() const { return full_barrier_; }

  [[nodiscard]] __device__ uint32_t empty_barrier() const {
    return full_barrier() + (kMaxStages * kBarrierBytes);
  }

  __device__ void wait_full() const { ptx::wait_barrier(full_barrier(), lap_parity_); }

  [[nodiscard]] __device__ bool is_full() const {
    return ptx::phase_is_over(full_barrier(), lap_parity_);
  }

  // Passes at once on the first lap.
  __device__ void wait_empty() const { ptx::wait_barrier(empty_barrier(), lap_parity_ ^ 1U); }

  // The stage whose old tokens lie where this one's are to go.
  [[nodiscard]] __device__ Ring replaced() const {
    Ring earlier = *this;
#pragma unroll 1
    for (int stage = pipeline_.token_stages; stage < pipeline_.stages; ++stage) earlier.advance();
    return earlier;
  }

  __device__ void advance() {
    const bool wraps = stage_ + 1 == pipeline_.stages;
    const int hop = wraps ? -stage_ : 1;
    stage_ += hop;
    lap_parity_ ^= static_cast<uint32_t>(wraps);
    weights_ += hop * pipeline_.shared.weight_stage_bytes;
    full_barrier_ += hop * kBarrierBytes;
    const int token_hop = token_stage_ + 1 == pipeline_.token_stages ? -token_stage_ : 1;
    token_stage_ += token_hop;
    tokens_ += token_hop * pipeline_.shared.token_stage_bytes;
    masks_ += token_hop * pipeline_.shared.mask_stage_bytes;
  }

 private:
  const Pipeline& pipeline_;
  uint32_t weights_;
  uint32_t tokens_;
  uint32_t masks_;
  uint32_t full_barrier_;
  int stage_ = 0;
  int token_stage_ = 0;
  uint32_t lap_parity_ = 0;
};

// The stage that a consumer warp's MMAs may still be reading. In a cluster, one lane frees it for
// the warp. Otherwise every lane does, which is what racecheck can follow.
template <bool kInCluster>
class StageRelease {
 public:
  static constexpr uint32_t kNoStage = 0;
  static constexpr int kArrivals = kInCluster ? 1 : kWarpThreads;  // of a warp, on each barrier

  // `neighbours` share the stage's copies, and `first_rank` is the first one's.
  __device__ StageRelease(const int& neighbours, int first_rank)
      : neighbours_(neighbours), first_rank_(first_rank) {}

  __device__ void hold(uint32_t empty_barrier) { held_ = empty_barrier; }

  // Each consumer warp arrives on the empty barrier of its CTA and of its neighbour.
  __device__ void flush() {
    if constexpr (!kInCluster) {
      if (held_ != kNoStage) ptx::arrive(held_);
    } else if (held_ != kNoStage && ptx::lane() < neighbours_) {
      ptx::arrive_in_cta(held_, first_rank_ + ptx::lane());
    }
    held_ = kNoStage;
  }

 private:
  const int& neighbours_;
  int first_rank_;
  uint32_t held_ = kNoStage;
};

template <typename Params>
using ReleaseOf = StageRelease<Params::Schedule::kHasClusters>;

}  // namespace solgemm::internal
