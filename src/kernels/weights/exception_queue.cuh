#pragma once

#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/weights/packed.h"

namespace solgemm::internal {

// One lane's share of a list of exceptions, in the order of K. The lanes that share a list take
// every `stride`th entry, so a bunch is handled at once and no lane asks another for anything.
//
// Behind a full ring of copies a load takes microseconds. So entries come through a queue in shared
// memory, and the next tile's through a second one.
//
// For each tile the whole warp calls locate, request and open, as far apart as other work allows.
// A tile may be located and requested while the one before it is in use.
template <int kQueueSlots>
class ExceptionQueue {
 public:
  // `scratch` is the warp's own queue_bytes.
  __device__ ExceptionQueue(const PackedIndex& index, uint32_t scratch, int stride)
      : index_(index), stride_(stride), slots_(scratch + (ptx::lane() * sizeof(uint32_t))) {}

  // Once, before the first locate. The header arrives with that list's start, in the queue that the
  // first request leaves free.
  __device__ void fetch_header() const {
    const auto* words = reinterpret_cast<const uint32_t*>(index_.header);
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::copy_word_or_zero(true, slots_ + (i * kSlotBytes), words + i);
  }

  // Once, before the first request.
  __device__ void read_header() {
    ptx::wait_for_word_copies<0>();
    const auto word = [this](int i) { return ptx::load_shared_word(slots_ + (i * kSlotBytes)); };
    const packed::SpillHeader header{word(0) | (uint64_t{word(1)} << 32), word(2), word(3)};
    array_ = header.spill_or(index_.own_exceptions);
  }

  // A negative list is empty.
  __device__ void locate(int list) const {
    const uint32_t* start = index_.starts + max(list, 0);
    ptx::copy_word_or_zero(list >= 0, slots_ + kListStart, start);
    ptx::copy_word_or_zero(list >= 0, slots_ + kListEnd, start + 1);
    ptx::commit_word_copies();
  }

  __device__ void request() const {
    ptx::wait_for_word_copies<0>();
    auto [entry, end] = located();
#pragma unroll 1
    for (int slot = 0; slot < kQueueSlots && __any_sync(~0U, entry < end); ++slot) {
      ptx::copy_word_if(entry < end, slots_ + other_queue() + (slot * kSlotBytes),
                        array_.entries + entry);
      entry += stride_;
    }
    ptx::commit_word_copies();
  }

  __device__ void open() {
    ptx::wait_for_word_copies<0>();
    left_ = located();
    head_ = other_queue();
    take(ptx::load_shared_word(slots_ + head_));
    upcoming_ = ptx::load_shared_word(slots_ + after_head());
  }

  [[nodiscard]] __device__ packed::Exception current() const { return {current_}; }

  // By the whole warp. A lane takes one entry a call at most, so the one that it reads ahead was
  // asked for at least kQueueSlots - 2 groups of copies ago.
  __device__ void advance_if(bool wanted) {
    const uint32_t refill = left_.first + (kQueueSlots * stride_);
    ptx::copy_word_if(wanted && refill < left_.end, slots_ + head_, array_.entries + refill);
    ptx::commit_word_copies();
    if (wanted) {
      left_.first += stride_;
      head_ = after_head();
      take(upcoming_);
    }
    ptx::wait_for_word_copies<kQueueSlots - 2>();
    upcoming_ = ptx::load_shared_word(slots_ + after_head());
  }

 private:
  static constexpr uint32_t kQueueBytes = kQueueSlots * kSlotBytes;
  static constexpr uint32_t kListStart = 2 * kQueueBytes;
  static constexpr uint32_t kListEnd = kListStart + kSlotBytes;

  struct Entries {
    uint32_t first;
    uint32_t end;
  };

  // Whatever the buffer holds, no read leaves the array.
  [[nodiscard]] __device__ Entries located() const {
    const uint32_t end = min(ptx::load_shared_word(slots_ + kListEnd), array_.capacity);
    const uint32_t start = min(ptx::load_shared_word(slots_ + kListStart), end);
    return {start + (ptx::lane() & (stride_ - 1)), end};
  }

  [[nodiscard]] __device__ uint32_t other_queue() const { return ~head_ & kQueueBytes; }

  [[nodiscard]] __device__ uint32_t after_head() const {
    return (head_ & kQueueBytes) | ((head_ + kSlotBytes) % kQueueBytes);
  }

  __device__ void take(uint32_t entry) {
    current_ = left_.first < left_.end ? entry : packed::Exception::kNone;
  }

  const PackedIndex& index_;
  packed::ExceptionArray array_{};
  int stride_;
  uint32_t slots_;
  uint32_t head_ = 0;  // the offset of the current entry's slot, in either queue
  Entries left_{};
  uint32_t current_ = packed::Exception::kNone;
  uint32_t upcoming_ = packed::Exception::kNone;
};

}  // namespace solgemm::internal
