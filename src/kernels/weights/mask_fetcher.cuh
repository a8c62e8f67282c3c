#pragma once

#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/weights/packed_index.h"
#include "plan/geometry.h"

namespace solgemm::internal {

// A warp that fetches each stage's masks while its units are on their way, and writes their
// directory. Its lanes are dealt out to the slots, and those of a slot share its copies.
//
// Behind a full ring of copies a load takes microseconds. So each lane loads the bitmaps of another
// stretch of its slot, and all those are a window. The next window, which may be the next tile's
// first, is always on its way. In a stack of experts, so is its matrix's header. Otherwise the
// caller reads the header once.
template <int kStageBoxes, bool kStacked>
class MaskFetcher {
 public:
  // Of each tile the warp takes `boxes`, from `first_box` on. Both are whole stages.
  __device__ MaskFetcher(const PackedIndex& index, int first_box, int boxes)
      : index_(index), first_box_(first_box), end_box_(first_box + boxes) {}

  // Ahead of the first copies, behind which these loads would queue.
  __device__ void request_first_tile(const auto& scheduler) {
    column_ = column_of(scheduler);
    expert_ = expert_of(scheduler);
    request_window(first_stretch_box());
    if constexpr (!kStacked) request_header();
  }

  // After that, and before the first fetch.
  __device__ void read_header() {
    const packed::SpillHeader header{header_.x | (uint64_t{header_.y} << 32), header_.z, header_.w};
    pool_ = header.spill_or(own_weight().own_pool);
  }

  // Before a tile's first stage, with a scheduler that is at the tile after it.
  __device__ __forceinline__ void open_tile(const auto& next) {
    next_column_ = column_of(next);
    next_expert_ = expert_of(next);
    box_ = first_stretch_box();
    holder_ = kWarpThreads;
#pragma unroll 1
    while (box_ < first_box_) next_stage([] {});
  }

  // For every stage in turn. It calls use(), which may fetch the stage.
  template <typename Use>
  __device__ __forceinline__ void next_stage(const Use& use) {
    const bool starts_stretch = box_ % packed::kStretchBoxes == 0;
    const bool starts_window = starts_stretch && holder_ >= kWarpThreads;
    if (starts_window) {
      window_ = next_window_;
      holder_ = 0;
      if constexpr (kStacked) read_header();
    }
    if (starts_stretch) {
      left_ = window_.of_lane(holder_ + own_slot());
      holder_ += 1 << index_.slots_log2;
    }
    use();
    left_.drop_stage();
    // Any sooner, ptxas would load into spare registers, and wait here to move them.
    if (starts_window) request_window_after(box_);
    box_ += kStageBoxes;
  }

  // By cp.async, to the stage's StageMasks. Whatever a buffer holds, no write leaves them.
  __device__ __forceinline__ void fetch(uint32_t masks) const {
    constexpr int kVectorBytes = StageMasks::kVectorBytes;
    const uint32_t first =
        index_.masks.directory_vectors + (own_slot() * kStageBoxes * packed::kUnitVectors);
    uint32_t entries[kStageBoxes];
    uint32_t count = 0;
#pragma unroll
    for (int box = 0; box < kStageBoxes; ++box) {
      entries[box] = ((first + count) << packed::kUnitVectors) | left_.bitmap(box);
      count += packed::vectors_in(left_.bitmap(box));
    }
    if (ptx::lane() < index_.masks.slots) store_entries(masks, entries);
    count = left_.start < pool_.capacity ? min(count, pool_.capacity - left_.start) : 0;
#pragma unroll 1
    for (uint32_t i = own_turn(); i < count; i += slot_lanes()) {
      ptx::copy_chunk(masks + ((first + i) * kVectorBytes), pool_.vectors + (left_.start + i));
    }
  }

 private:
  static constexpr int64_t kNoTile = -1;

  // Of one group.
  struct Stretch {
    uint32_t bitmaps[packed::kStretchSpans];
    uint32_t start;

    [[nodiscard]] __device__ uint32_t bitmap(int box) const {
      return box % 2 == 0 ? bitmaps[box / 2] & 0xffff : bitmaps[box / 2] >> 16;
    }

    [[nodiscard]] __device__ Stretch of_lane(int lane) const {
      Stretch other;
#pragma unroll
      for (int span = 0; span < packed::kStretchSpans; ++span) {
        other.bitmaps[span] = __shfl_sync(~0U, bitmaps[span], lane);
      }
      other.start = __shfl_sync(~0U, start, lane);
      return other;
    }

    __device__ void drop_stage() {
      const auto later = [&](int span) { return span < packed::kStretchSpans ? bitmaps[span] : 0; };
#pragma unroll
      for (int box = 0; box < kStageBoxes; ++box) start += packed::vectors_in(bitmap(box));
#pragma unroll
      for (int span = 0; span < packed::kStretchSpans; ++span) {
        bitmaps[span] = kStageBoxes == 1 ? __funnelshift_r(later(span), later(span + 1), 16)
                                         : later(span + (kStageBoxes / packed::kSpanBoxes));
      }
    }
  };

  __device__ static int64_t column_of(const auto& scheduler) {
    return scheduler.done() ? kNoTile : scheduler.tile().column;
  }
  __device__ static int expert_of(const auto& scheduler) {
    return kStacked ? scheduler.tile().expert : 0;
  }

  [[nodiscard]] __device__ int slot_lanes() const { return packed::kLanes >> index_.slots_log2; }
  [[nodiscard]] __device__ int own_turn() const { return ptx::lane() >> index_.slots_log2; }
  [[nodiscard]] __device__ int own_slot() const {
    return ptx::lane() & ((1 << index_.slots_log2) - 1);
  }
  [[nodiscard]] __device__ bool reads_up() const { return (~ptx::lane() & index_.gate_bits) != 0; }
  [[nodiscard]] __device__ const PackedIndex::OfWeight& own_weight() const {
    return index_.weights[reads_up() ? 1 : 0];
  }
  [[nodiscard]] __device__ int first_stretch_box() const {
    return first_box_ & -packed::kStretchBoxes;
  }

  __device__ __forceinline__ void request_window_after(int box) {
    const int end = box + (packed::kStretchBoxes * slot_lanes());
    if (end >= end_box_) column_ = next_column_, expert_ = next_expert_;
    request_window(end >= end_box_ ? first_stretch_box() : end);
  }

  __device__ void request_window(uint32_t box) {
    const uint64_t group =
        (static_cast<uint64_t>(column_) / packed::kUnitRows) + (own_slot() >> index_.gate_bits);
    const auto groups = static_cast<uint64_t>(reads_up() ? index_.up_groups : index_.groups);
    const uint32_t spans = own_slot() < index_.masks.slots && group < groups ? index_.spans : 0;
    const uint32_t stretch = (box / packed::kStretchBoxes) + own_turn();
    const uint32_t first_span = stretch * packed::kStretchSpans;
    const uint32_t* starts = own_weight().starts + expert_words() + group;
    const uint32_t* bitmaps = starts + index_.first_bitmap + (first_span * index_.groups);
#pragma unroll
    for (uint32_t span = 0; span < packed::kStretchSpans; ++span, bitmaps += index_.groups) {
      next_window_.bitmaps[span] = ptx::load_constant_word_if(first_span + span < spans, bitmaps);
    }
    next_window_.start =
        ptx::load_constant_word_if(first_span < spans, starts + (stretch * index_.groups));
    if constexpr (kStacked) request_header();
  }

  __device__ void request_header() {
    const auto* header = reinterpret_cast<const uint32_t*>(own_weight().header) + expert_words();
    header_ = ptx::load_chunk_if(!kStacked || column_ != kNoTile, header);
  }

  [[nodiscard]] __device__ int64_t expert_words() const {
    return expert_ * (index_.expert_bytes / int64_t{sizeof(uint32_t)});
  }

  __device__ static void store_entries(uint32_t masks, const uint32_t (&entries)[kStageBoxes]) {
    const uint32_t own = masks + (ptx::lane() * sizeof entries);
    if constexpr (kStageBoxes == 1) {
      ptx::store_shared_word(own, entries[0]);
    } else if constexpr (kStageBoxes == 2) {
      ptx::store_shared_pair(own, {entries[0], entries[1]});
    } else {
#pragma unroll
      for (int i = 0; i < kStageBoxes; i += 4) {
        ptx::store_shared_vector(own + (i * StageMasks::kEntryBytes),
                                 {entries[i], entries[i + 1], entries[i + 2], entries[i + 3]});
      }
    }
  }

  const PackedIndex& index_;
  int first_box_;
  int end_box_;
  uint4 header_{};
  packed::Pool pool_{};
  int64_t column_ = kNoTile;  // of the next window's tile
  int64_t next_column_ = kNoTile;
  int expert_ = 0;
  int next_expert_ = 0;
  int box_ = 0;     // of the next stage
  int holder_ = 0;  // the first lane that holds the next stretch
  Stretch next_window_{};
  Stretch window_{};
  Stretch left_{};  // of the current stretch, from the current stage on
};

}  // namespace solgemm::internal
