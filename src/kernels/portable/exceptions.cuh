#pragma once

#include <cstdint>

#include "kernels/portable/ring.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/weights/masks.cuh"

namespace solgemm::internal::portable {

// Turns the exceptions of a warp's packed rows into masks, a stage at a time. The lanes hold a
// window of each list that those rows are in, and the next few are on their way to shared memory.
// Masks lie by box, fragment and lane: two words for the lane's lower row, two for its upper.
template <Variant kWarp>
class ExceptionMasks {
 public:
  static constexpr uint32_t kSpanStages = packed::kSpanColumns / kWarp.depth;

  __device__ ExceptionMasks(const Params& params, uint32_t scratch)
      : params_(params), masks_(scratch) {
#pragma unroll
    for (int i = 0; i < kWarp.mask_bytes(); i += packed::kMaskBytes)
      ptx::store_shared_vector(own_masks() + i, {});
    __syncwarp();
  }

  // `column` is the warp's first. The lanes share one list, or the gate's and the up rows', which
  // may reach into a second.
  __device__ __forceinline__ void open(int64_t column, uint32_t span) {
    const PackedMatrix& matrix = params_.packed[reads_up() ? 1 : 0];
    const uint64_t first_row = matrix.first_row + column;
    const int later = lane() >= 2 * window() ? 1 : 0;
    const auto row_list = static_cast<int64_t>(first_row / packed::kListRows) + later;
    const int rows = params_.output.epilogue.gated() ? kWarp.rows / 2 : kWarp.rows;
    row_shift_ = (later * packed::kListRows) - static_cast<int>(first_row % packed::kListRows);
    next_ = matrix.own_exceptions.entries;
    left_ = 0;
    if (lane() < 3 * window() && row_shift_ < rows && row_list < matrix.row_lists) {
      const uint32_t* starts = matrix.starts + (row_list * matrix.spans) + span;
      const packed::SpillHeader header = *matrix.header;
      const packed::ExceptionArray array = header.spill_or(matrix.own_exceptions);
      const uint32_t end = min(starts[1], array.capacity);
      const uint32_t first = min(min(starts[0], end) + (lane() & (window() - 1)), end);
      next_ = array.entries + first;
      left_ = static_cast<int>(end - first);
    }
    ptx::wait_for_copies();  // the last lists' may still be landing
#pragma unroll 1
    for (slot_ = 0; slot_ < kQueueSlots; ++slot_) fetch(slot_);
    window_ends_ = first_end_ = 0;
    due_ = kNever;
  }

  // Moves the windows on, and sets all of the stage's masks. Returns the next stage that needs this
  // and not only set_masks. Stages count from the span's start.
  __device__ __forceinline__ uint32_t catch_up(uint32_t stage) {
    while (first_end_ <= stage) {
      next_window(stage);
      set_masks(stage);
    }
    __syncwarp();
    return min(first_end_, kSpanStages);
  }

  // Of the exceptions in the windows. With no branch, so that it hides among the MMAs.
  __device__ void set_masks(uint32_t stage) const {
    const bool due = due_ == stage;
    ptx::set_shared_bits_if(true, due ? target_ : masks_ + (4 * lane()), due ? bits_ : 0);
  }

  [[nodiscard]] __device__ uint4 masks(int box, int fragment) const {
    return ptx::load_shared_vector(own_masks() + masks_offset(box, fragment));
  }

  __device__ void clear_masks(int box, int fragment, uint4 found) const {
    ptx::clear_shared_vector_if((found.x | found.y | found.z | found.w) != 0,
                                own_masks() + masks_offset(box, fragment));
  }

 private:
  static constexpr uint32_t kGroups = kWarp.rows / kGroup;
  static constexpr uint32_t kNever = ~0U;

  __device__ static constexpr uint32_t masks_offset(uint32_t box, uint32_t fragment) {
    return ((box * (kWarp.rows / kFragment)) + fragment) * packed::kMaskBytes;
  }
  [[nodiscard]] __device__ uint32_t own_masks() const { return masks_ + (lane() * kVectorBytes); }
  [[nodiscard]] __device__ uint32_t queue_slot() const {
    return masks_ + kWarp.mask_bytes() + (4 * ((slot_ % kQueueSlots * kWarpThreads) + lane()));
  }

  [[nodiscard]] __device__ int window() const { return params_.window; }
  [[nodiscard]] __device__ bool reads_up() const { return lane() >= window(); }

  __device__ void fetch(int windows_ahead) const {
    const int ahead = windows_ahead * window();
    ptx::copy_word_or_zero(ahead < left_, queue_slot(), next_ + ahead);
    ptx::commit_word_copies();
  }

  __device__ __forceinline__ void next_window(uint32_t stage) {
    uint32_t own_stage = window_ends_;
    if (window_ends_ <= stage) {
      ptx::wait_for_word_copies<kQueueSlots - 1>();
      const packed::Exception exception{left_ > 0 ? ptx::load_shared_word(queue_slot())
                                                  : packed::Exception::kNone};
      own_stage = exception.box() / kWarp.boxes();
      aim(exception, own_stage);
      fetch(kQueueSlots);
      next_ += window();
      left_ -= window();
      ++slot_;
    }
    window_ends_ = __shfl_sync(~0U, own_stage, lane() | (window() - 1));
    first_end_ = __reduce_min_sync(~0U, window_ends_);
  }

  __device__ void aim(packed::Exception exception, uint32_t stage) {
    const bool gated = params_.output.epilogue.gated();
    const uint32_t own_row = exception.row_in_list() + row_shift_;
    const uint32_t group = gated ? (own_row / kGroup * 2) + (reads_up() ? 1 : 0) : own_row / kGroup;
    const uint32_t holder = (own_row % kGroup * 4) + (exception.word() / 2 % 4);
    due_ = group < kGroups ? stage : kNever;
    target_ = masks_ + masks_offset(exception.box() % kWarp.boxes(), 0) +
              mask_word_offset(group, (2 * holder) + (exception.word() % 2));
    bits_ = mask_bits(exception);
  }

  const Params& params_;
  uint32_t masks_;

  uint32_t slot_ = 0;               // the oldest
  const uint32_t* next_ = nullptr;  // the exception in it
  int left_ = 0;                    // in the list, from that one on
  int row_shift_ = 0;               // from a row of the list to one of the warp

  uint32_t due_ = kNever;  // the stage of this lane's exception
  uint32_t target_ = 0;
  uint32_t bits_ = 0;
  uint32_t window_ends_ = 0;  // the stage of the last exception in this lane's window
  uint32_t first_end_ = 0;    // the least of those in the warp
};

}  // namespace solgemm::internal::portable
