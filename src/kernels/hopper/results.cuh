// A warpgroup's rounded results, which wait in registers and leave for C a chunk at a time. For
// each tile call expect, take, and store_chunk in order. Registers have no run-time index, so in
// store_chunk every subtile has its own predicated instruction.
#pragma once

#include "kernels/epilogue/fragment.cuh"
#include "kernels/epilogue/writers.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

// For a kernel with no registers in which results could wait.
template <typename Element, Epilogues kSet, typename Output, typename Writer, int kCount>
__device__ __forceinline__ void store_at_once(const Output& output, Writer& writer,
                                              const SwappedFragment<KnownTile>& fragment,
                                              float (&accum)[kCount]) {
  using Own = WrittenFragment<Element, SwappedFragment<KnownTile>, Writer>;
  run_epilogue<Element, kSet>(output, Own{fragment, writer}, accum);
  if (writes_f32<kSet>(output.epilogue)) return;
  writer.begin(fragment.tile(), fragment.corner.m / kMmaRows * kMmaRows);
  writer.template write_results<Element>(accum);
}

// The first kParked chunks wait in shared memory instead, each in a buffer of its own.
template <typename Element, int kWidth, typename TileForm, typename Params, int kParked = 0>
class Results;

// A warp holds 16 weight rows by kWidth tokens.
template <typename Element, int kWidth, typename Params, int kParked>
class Results<Element, kWidth, SwappedForm, Params, kParked> {
  using Writer = SwappedWriter<kMmaRows, Params, std::max(2, kParked)>;

 public:
  static constexpr int kChunks = ceil_div(kWidth, Writer::kTokens);

  // `warp` counts the consumers'.
  __device__ Results(const Params& params, int warp)
      : params_(params), writer_(params, warp, warp % kWarpgroupWarps * kWarpRows) {}

  // The warp's accumulators start at `first` of the MMA's M side.
  __device__ void expect(const Tile& tile, int first) {
    bias_ = load_row_bias<Element>(params_.output, tile, first);
    writer_.begin(tile, first / kMmaRows * kMmaRows);
  }

  template <Epilogues kSet, typename Scheduler>
  __device__ __forceinline__ void take(float (&accum)[kWidth / 2], const Scheduler& scheduler,
                                       int first) {
    using Own = WrittenFragment<Element, SwappedFragment<Scheduler>, Writer>;
    if constexpr (kParked > 0 && kSet == Epilogues::kAll) writer_.sync();  // for preactivations
    run_epilogue<Element, kSet>(params_.output, Own{{{scheduler, {first, 0}}, bias_}, writer_},
                                accum);
#pragma unroll
    for (int half = 0; half < kHalfSubtiles; ++half) {
      halves_[half] = round_four<Element>(&accum[4 * half]);
    }
    if constexpr (kParked > 0) {
      if constexpr (kSet == Epilogues::kAll) writer_.rewind();
      writer_.sync();
#pragma unroll
      for (int chunk = 0; chunk < kParked; ++chunk) stage<0, kParked>(chunk);
    }
  }

  template <bool kWholeVectors = false>
  __device__ void store_chunk(int chunk) {
    if constexpr (kParked == 0) {
      stage<0, kChunks>(chunk);
      writer_.template write<kWholeVectors>();
    } else {
      writer_.sync();  // after which the buffer of the chunk before is free
      stage<kParked, kChunks>(chunk - 1 + kParked);
      writer_.template write_buffer<kWholeVectors>(chunk % kParked);
    }
  }

 private:
  static constexpr int kHalfSubtiles = 2 * kWidth / kSubtileTokens;

  // Only if the chunk is in [kFrom, kTo).
  template <int kFrom, int kTo>
  __device__ __forceinline__ void stage(int chunk) {
#pragma unroll
    for (int half = 0; half < kHalfSubtiles; half += 2) {
      const int token = half * kSubtileTokens / 2;
      const int own = token / Writer::kTokens;
      if (own < kFrom || own >= kTo || own != chunk) continue;
      writer_.stage(token % ((kParked > 0 ? kParked : 1) * Writer::kTokens), 0, halves_[half],
                    halves_[min(half + 1, kHalfSubtiles - 1)]);
    }
  }

  const Params& params_;
  Writer writer_;
  RowBias bias_;
  uint2 halves_[kHalfSubtiles] = {};
};

// A warp holds 16 tokens by kWidth weight rows.
template <typename Element, int kWidth, typename Params>
class Results<Element, kWidth, PlainForm, Params> {
  using Writer = PlainWriter<Params>;
  using Output = Params::Output;

 public:
  static constexpr int kChunks = ceil_div(kWidth, Writer::kColumns);

  __device__ Results(const Params& params, int warp) : params_(params), writer_(params, warp) {}

  __device__ void expect(const Tile& tile, int first) { writer_.begin(tile, first); }

  template <Epilogues kSet, typename Scheduler>
  __device__ __forceinline__ void take(float (&accum)[kWidth / 2], const Scheduler& scheduler,
                                       int first) {
    const Output& output = params_.output;
    using Own = WrittenFragment<Element, PlainFragment<Element, Scheduler, Output>, Writer>;
    run_epilogue<Element, kSet>(output, Own{{{scheduler, {first, 0}}, output}, writer_}, accum);
    if (output.epilogue.gated()) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        // The later half is never written to C, and zeros free its registers.
        groups_[group] = group < kGroups / 2 ? round_four<Element>(&accum[8 * group]) : uint2{};
      }
    } else {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        groups_[group] = round_four<Element>(&accum[4 * group]);
      }
    }
  }

  template <bool kWholeVectors = false>
  __device__ void store_chunk(int chunk) {
    constexpr int kChunkGroups = Writer::kColumns / kGroupRows;
#pragma unroll
    for (int group = 0; group < kGroups; group += 2) {
      if (group / kChunkGroups != chunk) continue;
      writer_.stage(group % kChunkGroups, groups_[group], groups_[group + 1]);
    }
    writer_.template write<kWholeVectors>();
  }

 private:
  static constexpr int kGroups = kWidth / kGroupRows;

  const Params& params_;
  Writer writer_;
  uint2 groups_[kGroups] = {};
};

// Nothing hides these stores, so the usual ones are one short, straight run of code.
template <typename OwnResults, typename Output>
__device__ __forceinline__ void store_all(OwnResults& results, const Output& output) {
  if (output.in_whole_vectors()) {
#pragma unroll
    for (int chunk = 0; chunk < OwnResults::kChunks; ++chunk)
      results.template store_chunk<true>(chunk);
  } else {
#pragma unroll 1
    for (int chunk = 0; chunk < OwnResults::kChunks; ++chunk) results.store_chunk(chunk);
  }
}

}  // namespace solgemm::internal::hopper
