// The Blackwell kernel: three threads load, one multiplies into tensor memory, and eight warps
// store one accumulator while the next fills. `Isa` is ptx::Tcgen05, or the tests' model of it.
#pragma once

#include <type_traits>

#include "kernels/blackwell/multiplier.cuh"
#include "kernels/blackwell/pair_transport.cuh"
#include "kernels/blackwell/storers.cuh"
#include "kernels/pipeline/prefetch.cuh"
#include "kernels/pipeline/producer.cuh"
#include "kernels/pipeline/transport.cuh"
#include "kernels/tokens/tma_loader.cuh"

namespace solgemm::internal::blackwell {

// Every thread of the CTA, or of its cluster, passes this twice: after set-up and before the end.
template <typename Variant>
__device__ void sync_all() {
  __syncwarp();
  if (Variant::in_cluster()) {
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();
  } else {
    __barrier_sync_count(kCtaBarrier, kThreads);
  }
}

// `warp` counts the producer's.
template <typename Variant, typename Isa>
__device__ void run_producer_warp(const DenseParams& params, int warp) {
  static_assert(kStoringWarps + kProducerWarps == kMultiplyingWarp);
  using Transport = std::conditional_t<Variant::kCtas == kPair, PairTransport<Variant, Isa>,
                                       MulticastTransport<typename Variant::TileForm>>;
  using OwnProducer = Producer<DenseParams, typename Variant::Scheduler, Transport>;
  OwnProducer producer(params);
  producer.begin(warp);
  // One commit empties a stage.
  prepare_ring(params.pipeline, warp, kProducerWarps, 1, OwnProducer::fillers());
  sync_all<Variant>();
  producer.run(warp);
  sync_all<Variant>();
}

template <typename Variant, typename Isa>
__device__ void run_multiplying_warp(const DenseParams& params) {
  Accumulators<Variant, Isa>::init_barriers(params);
  ptx::fence_barrier_init();
  sync_all<Variant>();
  const Accumulators<Variant, Isa> accumulators(params, true);
  if (ptx::cluster_rank() == Variant::leader() && ptx::elect_one()) {
    Multiplier<Variant, Isa>(params, accumulators).run();
  }
  sync_all<Variant>();
  accumulators.deallocate();
}

template <typename Variant, typename Isa>
__device__ void run_storing_warp(const DenseParams& params, int warp) {
  std::conditional_t<Variant::kSplitK, SplitStorer<Variant, Isa>, Storer<Variant, Isa>> storer(
      params, warp);
  storer.begin();
  sync_all<Variant>();
  Accumulators<Variant, Isa> accumulators(params, false);
  Accumulators<Variant, Isa> unused = accumulators;
  for (int i = 0; i < kAccumulatorStages; ++i, unused.advance()) unused.release();
  // No sooner: the next kernel could take this SM's tensor memory, and then wait for this one.
  ptx::wait_then_let_next_kernel_start();
  for (typename Variant::Scheduler scheduler(params.schedule); !scheduler.done();
       scheduler.advance()) {
    storer.store(scheduler.tile(), accumulators);
  }
  sync_all<Variant>();
}

template <typename Variant, typename Isa>
__device__ void run_role(const DenseParams& params) {
  static_assert(Variant::kCtas == Isa::kCtas);
  prefetch_first_lines<typename Variant::Scheduler>(params.weights.first_lines, params.pipeline);
  const int warp = ptx::warp();
  if (warp < kStoringWarps) {
    run_storing_warp<Variant, Isa>(params, warp);
  } else if (warp < kMultiplyingWarp) {
    run_producer_warp<Variant, Isa>(params, warp - kStoringWarps);
  } else {
    run_multiplying_warp<Variant, Isa>(params);
  }
}

}  // namespace solgemm::internal::blackwell
