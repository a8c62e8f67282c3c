// One warpgroup's MMAs with packed weights. They are decoded into registers, which wgmma takes as
// its A operand. The MMAs and their order are the dense kernel's, and so are the bits.
#pragma once

#include "kernels/hopper/kernel.cuh"
#include "kernels/hopper/tails.cuh"
#include "kernels/pipeline/descriptor.h"
#include "kernels/ptx/bits.cuh"
#include "kernels/weights/mask_warp.cuh"
#include "kernels/weights/packed_decoder.cuh"
#include "plan/hopper/variants.h"

namespace solgemm::internal::hopper {

// It has MmaStream's functions. A stage is a row of items, each a box of one block, and those are
// multiplied in steps of one or four slices. Each step is decoded while the one before it runs.
//
// A stage's last MMAs are late: they start once the next stage is full, and cover its first loads.
// That also leaves the loop no branch between two MMAs, at which ptxas would serialise them all.
// Before a tile's first stage the late MMAs multiply garbage, which its first own MMA overwrites.
template <int kFamily, int kMmaWidth, Epilogues kSet, typename Policies>
class PackedStream {
  static constexpr MainLoop kLoop = kFamilies[kFamily].loop;
  static constexpr int kBoxes = kLoop.stage_boxes;
  static constexpr int kBlocks = kLoop.blocks;
  static constexpr int kGroups = kBoxes == kThinStageBoxes ? 1 : 2;  // of a warp, in a block

 public:
  using Element = __nv_bfloat16;
  using OwnForm = SwappedForm;
  using Params = Policies;
  template <typename Scheduler>
  using Helper = MaskWarp<Params, Scheduler, kBoxes>;
  static constexpr int kWidth = kMmaWidth;
  static constexpr int kOwnRegisters = 32;
  using Accum = float[kBlocks * kWidth / 2];

  // `warp` counts the consumers'.
  __device__ PackedStream(const Params& params, int warp, int split = 0)
      : params_(params),
        ring_(params.pipeline),
        release_(params.schedule.cluster, split),
        decoders_{{params, first_row(warp, 0) / kWarpRows * kGroups},
                  {params, first_row(warp, 1) / kWarpRows * kGroups}} {}

  // Of a warp's accumulators, in the tile.
  __device__ static int first_row(int warp, int block) {
    return (((warp / kWarpgroupWarps * kBlocks) + block) * kMmaRows) +
           (warp % kWarpgroupWarps * kWarpRows);
  }

  // Ahead of the first copies, behind which these loads would queue.
  __device__ __forceinline__ void begin(const auto& scheduler) {
    note_next(scheduler.tile());
    locate_next_tile();
  }

  __device__ __forceinline__ void set_up() {
    for_each_decoder([](Decoder& decoder) { decoder.find_places(); });
  }

  __device__ __forceinline__ void open_tile(Accum& accum, auto scheduler) {
    for_each_decoder([](Decoder& decoder) { decoder.open(); });
    scheduler.advance();
    if (!scheduler.done()) note_next(scheduler.tile());
    if constexpr (!kLacksRegisters) locate_next_tile();
    clear(accum);
  }

  [[nodiscard]] __device__ int step() const { return step_; }

  // Starts one more stage, and then others until `end`. The last is left unfinished.
  template <int kKnownWidth = kAnyWidth>
  __device__ __forceinline__ void multiply_until(Accum& accum, int end, bool in_tail) {
    in_tail_ = in_tail;
    with_width<kKnownWidth>([&]<int kUsedWidth> { multiply_stages<kUsedWidth>(accum, end); });
  }

  // The stage that it holds has MMAs still to come.
  __device__ static void drain() {}

  template <int kKnownWidth = kAnyWidth>
  __device__ __forceinline__ void finish_tile(Accum& accum) {
    if constexpr (kLacksRegisters) locate_next_tile();
    with_width<kKnownWidth>([&]<int kUsedWidth> {
#pragma unroll
      for (int step = kSteps - kLateSteps; step < kSteps; ++step) {
        multiply<kUsedWidth>(accum, step, tokens_, 1);
      }
      ptx::wgmma_wait<0>();
    });
    release_.hold(empty_barrier_);
    release_stage();
    empty_barrier_ = Release::kNoStage;
    step_ = 0;
#pragma unroll
    for (float& value : accum) ptx::pin(value);
  }

 private:
  using Decoder = PackedDecoder<kGroups, kBoxes>;
  using Release = ReleaseOf<Params>;

  static constexpr int kTail = packed_tail({kLoop, kSet, kWidth});
  // In which the next tile's bases could wait for a whole tile.
  static constexpr bool kLacksRegisters = kLoop.three_consumers || kWidth >= kNarrowestParked;
  static constexpr int kItems = kBoxes * kBlocks;
  static constexpr int kStepSlices = kBoxes >= kLongPackedStage ? packed::kSlices : 1;
  static constexpr int kItemSteps = packed::kSlices / kStepSlices;
  static constexpr int kSteps = kItems * kItemSteps;
  static constexpr int kLateSteps = kItems == 1 ? 2 : 1;
  static constexpr int kRunningSteps = 2;
  static constexpr int kFragments = 4 * kStepSlices;  // for those, the late ones and the next
  // By which an item's loads precede its decoding. Two blocks leave registers for one item only.
  static constexpr int kStepsAhead = kBlocks == 2 ? 1 : kItemSteps + 1;

  template <typename Use>
  __device__ __forceinline__ void for_each_decoder(const Use& use) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) use(decoders_[block]);
  }

  __device__ __forceinline__ void note_next(const Tile& tile) {
    next_column_ = tile.column;
    next_expert_ = tile.expert;
  }

  __device__ __forceinline__ void locate_next_tile() {
    for_each_decoder([this](Decoder& decoder) { decoder.locate(next_column_, next_expert_); });
  }

  // Or they would count as live from the tile before.
  __device__ __forceinline__ void clear(Accum& accum) {
#pragma unroll
    for (float& value : accum) value = 0;
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) fragments_[i / 4][i % 4] = 0;
  }

  template <int kKnownWidth, typename Use>
  __device__ __forceinline__ void with_width(const Use& use) const {
    if constexpr (kKnownWidth == kAnyWidth && kTail > 0) {
      if (in_tail_) return use.template operator()<kTail>();
    }
    use.template operator()<kKnownWidth == kAnyWidth ? kWidth : kKnownWidth>();
  }

  template <int kUsedWidth>
  __device__ __forceinline__ void multiply(Accum& accum, int step, uint64_t tokens,
                                           int accumulate) {
    const int item = step / kItemSteps;
    auto& used = reinterpret_cast<float (&)[kUsedWidth / 2]>(accum[item % kBlocks * kWidth / 2]);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = step * kStepSlices; i < (step + 1) * kStepSlices; ++i) {
      const int slice = i % packed::kSlices;
      ptx::wgmma_bf16(used, fragments_[i % kFragments],
                      moved(tokens, item / kBlocks * kWidth * kLineBytes, slice),
                      slice == 0 && item < kBlocks ? accumulate : 1);
    }
    ptx::wgmma_commit();
  }

  // What a lane has loaded of a stage.
  struct Loaded {
    Decoder::Directory directories[kBlocks];
    Decoder::Box boxes[kItems];
  };

  static constexpr int kFirstItems = kItems == 1 ? 1 : ceil_div(kStepsAhead, kItemSteps);

  __device__ __forceinline__ void load_weights(Loaded& loaded, const Ring& stage, int item) {
    decoders_[item % kBlocks].load_weights(loaded.boxes[item], stage.weights(), item / kBlocks);
  }

  __device__ __forceinline__ void load_masks(Loaded& loaded, const Ring& stage, int item) {
    decoders_[item % kBlocks].load_masks(loaded.boxes[item], stage.masks(), item / kBlocks,
                                         loaded.directories[item % kBlocks]);
  }

  __device__ __forceinline__ void decode_and_load_ahead(Loaded& loaded, const Ring& stage,
                                                        int step) {
    decode(loaded.boxes[step / kItemSteps], step);
    const int ahead = step + kStepsAhead;
    if (ahead < kSteps && ahead % kItemSteps == 0) {
      load_weights(loaded, stage, ahead / kItemSteps);
      load_masks(loaded, stage, ahead / kItemSteps);
    }
  }

  __device__ __forceinline__ void load_first_weights(Loaded& loaded, const Ring& stage) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      loaded.directories[block] = decoders_[block].directory(stage.masks());
    }
#pragma unroll
    for (int item = 0; item < kFirstItems; ++item) load_weights(loaded, stage, item);
  }

  __device__ __forceinline__ void load_first_masks(Loaded& loaded, const Ring& stage) {
#pragma unroll
    for (int item = 0; item < kFirstItems; ++item) load_masks(loaded, stage, item);
  }

  template <int kUsedWidth>
  __device__ __forceinline__ void multiply_stages(Accum& accum, int end) {
    if (step_ == 0) tokens_ = operand_descriptor(ring_.tokens(), kGroupBytes, 0);
    bool is_full = false;
#pragma unroll 1
    do {
      if (!is_full) ring_.wait_full();
      const Ring stage = ring_;
      ring_.advance();
      release_.hold(empty_barrier_);
      empty_barrier_ = stage.empty_barrier();
      const uint64_t late_tokens = tokens_;
      tokens_ = operand_descriptor(stage.tokens(), kGroupBytes, 0);

      Loaded loaded;
      load_first_weights(loaded, stage);
#pragma unroll
      for (int step = -kLateSteps; step < kSteps; ++step) {
        if (step >= 0) decode_and_load_ahead(loaded, stage, step);
        if (step >= kSteps - kLateSteps) continue;
        if (step < 0) {
          multiply<kUsedWidth>(accum, step + kSteps, late_tokens, 1);
        } else {
          multiply<kUsedWidth>(accum, step, tokens_, step_);
        }
        if (step == -kLateSteps) load_first_masks(loaded, stage);
        if (step == kSteps - (2 * kLateSteps)) is_full = ring_.is_full();
        ptx::wgmma_wait<kRunningSteps>();
        if (step == kRunningSteps - 1) release_stage();
      }
    } while (++step_ < end);
  }

  __device__ __forceinline__ void release_stage() {
    __syncwarp();  // every lane has read the stage, and one frees it for all
    release_.flush();
  }

  __device__ __forceinline__ void decode(const Decoder::Box& box, int step) {
#pragma unroll
    for (int i = step * kStepSlices; i < (step + 1) * kStepSlices; ++i) {
      decoders_[step / kItemSteps % kBlocks].decode(box, i % packed::kSlices,
                                                    fragments_[i % kFragments]);
    }
  }

  const Params& params_;
  Ring ring_;
  Release release_;
  Decoder decoders_[2];
  int next_column_ = 0;
  int next_expert_ = 0;
  int step_ = 0;
  bool in_tail_ = false;
  // Of the stage that has the late MMAs.
  uint32_t empty_barrier_ = Release::kNoStage;
  uint64_t tokens_ = 0;
  uint32_t fragments_[kFragments][4] = {};
};

}  // namespace solgemm::internal::hopper
