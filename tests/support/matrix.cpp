#include "support/matrix.h"

#include <algorithm>

namespace solgemm::test {

GuardedMatrix::GuardedMatrix(Memory memory, int64_t rows, int64_t columns, common::Layout layout,
                             bool outer_guards)
    : memory_(memory), rows_(rows), columns_(columns), stride_(columns + layout.padding) {
  constexpr int64_t kLongestGuardedRow = 1 << 16;
  const int64_t guard = outer_guards ? std::min(stride_, kLongestGuardedRow) / 8 * 8 + 256 : 0;
  start_ = guard + layout.offset;
  host_.assign(start_ + extent() + guard, kGuard);
  buffer_ = memory_.allocate(std::ssize(host_));
}

std::vector<uint16_t> GuardedMatrix::elements() const {
  std::vector<uint16_t> all(rows_ * columns_);
  for (int64_t index = 0; index < rows_; ++index) {
    std::ranges::copy(row(index), all.begin() + (index * columns_));
  }
  return all;
}

void GuardedMatrix::upload() const { memory_.copy(buffer_.get(), host_.data(), std::ssize(host_)); }

void GuardedMatrix::download() { memory_.copy(host_.data(), buffer_.get(), std::ssize(host_)); }

void GuardedMatrix::reset() {
  std::ranges::fill(host_, kGuard);
  upload();
}

bool GuardedMatrix::unchanged() const {
  std::vector<uint16_t> now(host_.size());
  memory_.copy(now.data(), buffer_.get(), std::ssize(now));
  return now == host_;
}

bool GuardedMatrix::guards_intact() const {
  const auto is_guard = [](uint16_t bits) { return bits == kGuard; };
  const uint16_t* gap = host_.data();
  for (int64_t index = 0; index < rows_; ++index) {
    if (!std::all_of(gap, row(index).data(), is_guard)) return false;
    gap = row(index).data() + columns_;
  }
  return std::all_of(gap, host_.data() + host_.size(), is_guard);
}

}  // namespace solgemm::test
