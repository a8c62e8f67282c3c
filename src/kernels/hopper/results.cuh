// A warpgroup's rounded results, which wait in registers and leave for C a chunk at a time. For
// each tile call expect, take, and store_chunk in order. Registers have no run-time index, so in
// store_chunk every patch has its own predicated instruction.
#pragma once

#include "kernels/epilogue/fragment.cuh"
#include "kernels/epilogue/writers.cuh"
#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

// For a kernel with no registers in which results could wait.
template <typename Element, Epilogues kSet, int kCount>
__device__ __forceinline__ void store_at_once(const Output& output, SwappedWriter<kMmaRows>& writer,
                                              const SwappedFragment<FoundTile>& fragment,
                                              float (&sums)[kCount]) {
  using Own = WrittenFragment<Element, SwappedFragment<FoundTile>, SwappedWriter<kMmaRows>>;
  finish_sums<Element, kSet>(output, Own{fragment, writer}, sums);
  if (writes_f32<kSet>(output.epilogue)) return;
  writer.begin(fragment.tile(), fragment.corner.m / kMmaRows * kMmaRows);
  writer.template write_results<Element>(sums);
}

template <typename Element, int kWidth, typename TileForm>
class Results;

// A warp holds 16 weight rows by kWidth tokens.
template <typename Element, int kWidth>
class Results<Element, kWidth, SwappedForm> {
  using Writer = SwappedWriter<kMmaRows>;

 public:
  static constexpr int kChunks = ceil_div(kWidth, Writer::kTokens);

  // `warp` counts the consumers'.
  __device__ Results(const TiledParams& params, int warp)
      : params_(params), writer_(params, warp, warp % kWarpgroupWarps * kWarpRows) {}

  // The warp's sums start at `first` of the MMA's M side.
  __device__ void expect(const Tile& tile, int first) {
    bias_ = load_row_bias<Element>(params_.output, tile, first);
    writer_.begin(tile, first / kMmaRows * kMmaRows);
  }

  template <Epilogues kSet>
  __device__ __forceinline__ void take(float (&sums)[kWidth / 2], const TileWalk& walk, int first) {
    using Own = WrittenFragment<Element, SwappedFragment<TileWalk>, Writer>;
    finish_sums<Element, kSet>(params_.output, Own{{{walk, {first, 0}}, bias_}, writer_}, sums);
#pragma unroll
    for (int half = 0; half < kHalfPatches; ++half) {
      halves_[half] = round_four<Element>(&sums[4 * half]);
    }
  }

  template <bool kWholeVectors = false>
  __device__ void store_chunk(int chunk) {
#pragma unroll
    for (int half = 0; half < kHalfPatches; half += 2) {
      const int token = half * kPatchTokens / 2;
      if (token / Writer::kTokens != chunk) continue;
      writer_.stage(token % Writer::kTokens, 0, halves_[half],
                    halves_[min(half + 1, kHalfPatches - 1)]);
    }
    writer_.template write<kWholeVectors>();
  }

 private:
  static constexpr int kHalfPatches = 2 * kWidth / kPatchTokens;

  const TiledParams& params_;
  Writer writer_;
  RowBias bias_;
  uint2 halves_[kHalfPatches] = {};
};

// A warp holds 16 tokens by kWidth weight rows.
template <typename Element, int kWidth>
class Results<Element, kWidth, PlainForm> {
 public:
  static constexpr int kChunks = ceil_div(kWidth, PlainWriter::kColumns);

  __device__ Results(const TiledParams& params, int warp)
      : params_(params), writer_(params, warp) {}

  __device__ void expect(const Tile& tile, int first) { writer_.begin(tile, first); }

  template <Epilogues kSet>
  __device__ __forceinline__ void take(float (&sums)[kWidth / 2], const TileWalk& walk, int first) {
    const Output& output = params_.output;
    using Own = WrittenFragment<Element, PlainFragment<Element, TileWalk>, PlainWriter>;
    finish_sums<Element, kSet>(output, Own{{{walk, {first, 0}}, output}, writer_}, sums);
    if (output.epilogue.gated()) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        // The later half is never written to C, and zeros free its registers.
        groups_[group] = group < kGroups / 2 ? round_four<Element>(&sums[8 * group]) : uint2{};
      }
    } else {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        groups_[group] = round_four<Element>(&sums[4 * group]);
      }
    }
  }

  template <bool kWholeVectors = false>
  __device__ void store_chunk(int chunk) {
    constexpr int kChunkGroups = PlainWriter::kColumns / kGroupRows;
#pragma unroll
    for (int group = 0; group < kGroups; group += 2) {
      if (group / kChunkGroups != chunk) continue;
      writer_.stage(group % kChunkGroups, groups_[group], groups_[group + 1]);
    }
    writer_.template write<kWholeVectors>();
  }

 private:
  static constexpr int kGroups = kWidth / kGroupRows;

  const TiledParams& params_;
  PlainWriter writer_;
  uint2 groups_[kGroups] = {};
};

// Nothing hides these stores, so the usual ones are one short, straight run of code.
template <typename OwnResults>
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
