// The usual Hopper consumer, whose stores overlap its next tile.
#pragma once

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/mma_stream.cuh"
#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/results.cuh"

namespace solgemm::internal::hopper {

// One warpgroup's share of every tile: 64 by kWidth. Between two tiles it only rounds the
// accumulators. The rest of the epilogue is cut into tasks, which are spread along the next tile's
// K: storing each chunk, and then finding the new tile's place in C. The warpgroups run their tasks
// at different stages, so that one always feeds the tensor cores.
// `Mmas` is a MmaStream or a PackedStream.
template <typename Mmas, Epilogues kSet,
          typename OwnResults = Results<typename Mmas::Element, Mmas::kWidth,
                                        typename Mmas::OwnForm, typename Mmas::Params>>
class OverlappingConsumer {
 public:
  using Params = Mmas::Params;
  using OwnForm = Mmas::OwnForm;
  using Scheduler = SchedulerOf<Params>;
  using Helper = Mmas::template Helper<Scheduler>;
  static constexpr int kWidth = Mmas::kWidth;
  static constexpr int kAccumCount = kWidth / 2;
  static constexpr int kMostConsumers = kUsualConsumers;
  static constexpr int kRegisters = kAccumCount + Mmas::kOwnRegisters > 64 ? 232 : kUsualRegisters;

  // `warp` counts the consumers'.
  __device__ OverlappingConsumer(const Params& params, int warp)
      : params_(params), warp_(warp), mmas_(params, warp), scheduler_(params_.schedule) {}

  __device__ void begin() { mmas_.begin(scheduler_); }

  __device__ __forceinline__ void run() {
    OwnResults results(params_, warp_);
    mmas_.set_up();
    ptx::wait_then_let_next_kernel_start();
    if (scheduler_.done()) return;
    results.expect(scheduler_.tile(), warp_ * kWarpRows);  // while the first stage is on its way
    stagger().begin();
    const bool has_stores = !writes_f32<kSet>(params_.output.epilogue);
#pragma unroll 1
    do {
      float accum[kAccumCount];
      mmas_.open_tile(accum, scheduler_);
      stagger().multiply(mmas_, [&](int end) { multiply_with_tasks(accum, results, end); });
      mmas_.finish_tile(accum);
      results.template take<kSet>(accum, scheduler_, warp_ * kWarpRows);
      next_task_ = has_stores ? 0 : kChunks;
      scheduler_.advance();
    } while (!scheduler_.done());
    if (has_stores) store_all(results, params_.output);
    stagger().end();
  }

 private:
  static constexpr int kChunks = OwnResults::kChunks;
  static constexpr int kTasks = kChunks + 1;

  [[nodiscard]] __device__ Stagger<kWidth> stagger() const { return {params_.pipeline, warp_}; }

  // No task is left at `end`.
  __device__ __forceinline__ void multiply_with_tasks(float (&accum)[kAccumCount],
                                                      OwnResults& results, int end) {
    const int task_period = end / kTasks;
    int task_step = 1 + (warp_ / kWarpgroupWarps * task_period / 2);
#pragma unroll 1
    do {
      const bool has_task = next_task_ < kTasks;
      mmas_.multiply_until(accum, has_task ? min(task_step, end) : end, scheduler_.in_tail());
      if (has_task) {
#pragma unroll 1
        do {
          do_task(results);
        } while (next_task_ * end < mmas_.step() * kTasks);  // a short K falls behind
      }
      task_step += task_period;
    } while (mmas_.step() < end);
  }

  __device__ __forceinline__ void do_task(OwnResults& results) {
    if (next_task_ < kChunks) {
      results.store_chunk(next_task_);
    } else {
      results.expect(scheduler_.tile(), warp_ * kWarpRows);
    }
    ++next_task_;
  }

  const Params& params_;
  int warp_;
  Mmas mmas_;
  Scheduler scheduler_;
  int next_task_ = kTasks;  // the first tile has none
};

template <typename Element, int kWidth, typename TileForm, Epilogues kSet,
          typename Params = DenseParams>
using DenseConsumer = OverlappingConsumer<MmaStream<Element, kWidth, TileForm, Params>, kSet>;

}  // namespace solgemm::internal::hopper
