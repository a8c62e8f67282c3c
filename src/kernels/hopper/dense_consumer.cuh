// The Hopper kernel for dense weights.
#pragma once

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/mma_stream.cuh"
#include "kernels/hopper/ping_pong.cuh"
#include "kernels/hopper/results.cuh"

namespace solgemm::internal::hopper {

// One warpgroup's share of every tile: 64 by kWidth. Between two tiles it only rounds the sums. The
// rest are chores, spread along K: storing each chunk of the tile before, and then finding this
// tile's place in C. The warpgroups do theirs in turn, so that one always feeds the tensor cores.
template <typename Element, int kWidth, typename TileForm, Epilogues kSet>
class DenseConsumer {
 public:
  using Params = DenseParams;
  using OwnForm = TileForm;
  static constexpr bool kInParts = false;
  static constexpr int kSums = kWidth / 2;
  static constexpr int kRegisters = kSums > 64 ? 232 : kRegistersAtLaunch;

  // `warp` counts the consumers'.
  __device__ DenseConsumer(const DenseParams& params, int warp)
      : params_(params.tiled),
        warp_(warp),
        mmas_(params, warp / kWarpgroupWarps),
        walk_(params_.schedule) {}

  __device__ static void begin() {}

  __device__ __forceinline__ void run() {
    OwnResults results(params_, warp_);
    ptx::wait_then_let_next_kernel_start();
    if (walk_.done()) return;
    results.expect(walk_.tile(), warp_ * kWarpRows);  // while the first stage is on its way
    if (has_lead()) turns().begin();
    const bool has_stores = !writes_f32<kSet>(params_.output.epilogue);
#pragma unroll 1
    do {
      float sums[kSums];
      multiply(sums, results);
      results.template take<kSet>(sums, walk_, warp_ * kWarpRows);
      next_chore_ = has_stores ? 0 : kChunks;
      walk_.advance();
    } while (!walk_.done());
    if (has_stores) store_all(results, params_.output);
    if (has_lead()) turns().end();
  }

 private:
  using OwnResults = Results<Element, kWidth, TileForm>;
  static constexpr int kChunks = OwnResults::kChunks;
  static constexpr int kChores = kChunks + 1;

  [[nodiscard]] __device__ bool has_lead() const {
    return kWidth >= kNarrowestWithLead && params_.lead_steps != 0;
  }

  [[nodiscard]] __device__ Turns turns() const { return Turns(warp_ / kWarpgroupWarps); }

  // With a lead the warpgroups take the last stages in turn, so that each activates and rounds
  // under the other's MMAs. This is a loop so that the MMAs' code stands once.
  __device__ __forceinline__ void multiply(float (&sums)[kSums], OwnResults& results) {
    int end = has_lead() ? params_.steps - params_.lead_steps : params_.steps;
#pragma unroll 1
    while (true) {
      multiply_with_chores(sums, results, end);
      if (!has_lead() || end == params_.steps) break;
      if (warp_ >= kWarpgroupWarps) mmas_.drain();  // frees its stage before it waits
      turns().take();
      end = params_.steps;
    }
    if (has_lead()) turns().pass();
    mmas_.finish_tile(sums);
  }

  // No chore is left at `end`.
  __device__ __forceinline__ void multiply_with_chores(float (&sums)[kSums], OwnResults& results,
                                                       int end) {
    const int chore_period = end / kChores;
    int chore_step = 1 + (warp_ / kWarpgroupWarps * chore_period / 2);
#pragma unroll 1
    do {
      const bool has_chore = next_chore_ < kChores;
      mmas_.multiply_until(sums, has_chore ? min(chore_step, end) : end, walk_.in_tail());
      if (has_chore) {
#pragma unroll 1
        do {
          do_chore(results);
        } while (next_chore_ * end < mmas_.step() * kChores);  // a short K falls behind
      }
      chore_step += chore_period;
    } while (mmas_.step() < end);
  }

  __device__ __forceinline__ void do_chore(OwnResults& results) {
    if (next_chore_ < kChunks) {
      results.store_chunk(next_chore_);
    } else {
      results.expect(walk_.tile(), warp_ * kWarpRows);
    }
    ++next_chore_;
  }

  const TiledParams& params_;
  int warp_;
  MmaStream<Element, kWidth, TileForm> mmas_;
  TileWalk walk_;
  int next_chore_ = kChores;  // the first tile has none
};

}  // namespace solgemm::internal::hopper
