// The exceptions of a warp's two groups of rows, in the order of K.
#pragma once

#include "kernels/tiled/ptx.cuh"
#include "kernels/weights/instructions.cuh"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

// Each half of the warp walks one group's list, and each lane every 16th entry. So a bunch of them
// is handled at once, and no lane asks another for anything.
//
// Behind a full ring of copies a load takes microseconds. So entries come through two windows of
// kWindow in shared memory: one is read while the other arrives.
//
// For each tile call locate, request and open, as far apart as other work allows. A tile may be
// located while the one before it is walked.
template <int kWindow>
class ExceptionWalk {
 public:
  static constexpr int kHalfWarp = kWarpThreads / 2;
  static constexpr int kHalfBytes = 2 * kWindow * sizeof(uint32_t);

  __device__ static int own_half() { return ptx::lane() / kHalfWarp; }

  // `windows` is the warp's own, of 2 * kHalfBytes.
  __device__ ExceptionWalk(const PackedLayout& layout, uint32_t windows)
      : layout_(layout), windows_(windows + (own_half() * kHalfBytes)) {}

  // A negative group has none.
  __device__ void locate(int group) {
    located_first_ = ptx::load_constant_if(group >= 0, index().starts + group);
    located_end_ = ptx::load_constant_if(group >= 0, index().starts + group + 1);
  }

  __device__ void request() {
    end_ = min(located_end_, index().capacity);
    const uint32_t first = min(located_first_, end_);
    next_ = first + ((ptx::lane() - first) % kHalfWarp);
    readable_end_ = first + kWindow;
    request_window(first);
    request_window(readable_end_);
  }

  __device__ void open() {
    ptx::wait_for_small_copies();
    current_ = ptx::load_shared_word(slot(next_));
    next_ += kHalfWarp;
    upcoming_ = ptx::load_shared_word(slot(next_));
  }

  [[nodiscard]] __device__ uint32_t current() const { return current_; }

  [[nodiscard]] __device__ bool before(int box) const {
    return current_ < static_cast<uint32_t>(box) << packed::kBoxShift;
  }

  // Has no branch. If it leaves a lane starved, turn_windows must come before the next.
  __device__ void advance_if(bool wanted) {
    current_ = wanted ? upcoming_ : current_;
    next_ += wanted ? kHalfWarp : 0;
    ptx::load_shared_word_if(wanted && !starved(), slot(next_), upcoming_);
  }

  [[nodiscard]] __device__ bool starved() const { return next_ >= readable_end_; }

  // By the whole warp. Lanes are under 16 entries apart, so a half has read its old window by now.
  __device__ __forceinline__ void turn_windows() {
    const bool was_starved = starved();
    const uint32_t starved_lanes = __ballot_sync(~0U, was_starved);
    if (starved_lanes == 0) return;
    ptx::wait_for_small_copies();
    if ((starved_lanes >> (own_half() * kHalfWarp)) % (1U << kHalfWarp) != 0) {
      readable_end_ += kWindow;
      request_window(readable_end_);
    }
    ptx::load_shared_word_if(was_starved, slot(next_), upcoming_);
    __syncwarp();
  }

 private:
  [[nodiscard]] __device__ const PackedIndex& index() const { return layout_.indexes[own_half()]; }

  [[nodiscard]] __device__ uint32_t slot(uint32_t entry) const {
    return windows_ + (entry % (2 * kWindow) * sizeof(uint32_t));
  }

  // A lane copies the entries that it will read.
  __device__ void request_window(uint32_t first) const {
    const uint32_t own = first + ((ptx::lane() - first) % kHalfWarp);
    const uint32_t* source = index().exceptions + own;
#pragma unroll
    for (int i = 0; i < kWindow; i += kHalfWarp) {
      ptx::copy_word_or(own + i < end_, slot(own + i), source + i, packed::kNoException);
    }
  }

  const PackedLayout& layout_;
  uint32_t windows_;
  uint32_t located_first_ = 0;
  uint32_t located_end_ = 0;
  uint32_t next_ = 0;  // the index of `upcoming_`
  uint32_t end_ = 0;
  uint32_t readable_end_ = 0;
  uint32_t current_ = packed::kNoException;
  uint32_t upcoming_ = packed::kNoException;
};

}  // namespace solgemm::internal
