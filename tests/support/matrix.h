#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/case.h"
#include "support/memory.h"

namespace solgemm::test {

// A matrix with guard bands before it, after it and between its rows. They hold a NaN, so reading
// one spoils the result. The elements are edited on the host, and sent with upload().
class GuardedMatrix {
 public:
  static constexpr uint16_t kGuard = 0x7fd5;  // a NaN of every type, which arithmetic never makes

  // Without outer guards the allocation ends with the matrix, which is what a sanitizer needs.
  GuardedMatrix(Memory memory, int64_t rows, int64_t columns, common::Layout layout,
                bool outer_guards);

  [[nodiscard]] Memory memory() const { return memory_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] int64_t stride() const { return stride_; }
  // From the first element to the last.
  [[nodiscard]] int64_t extent() const { return rows_ == 0 ? 0 : (rows_ - 1) * stride_ + columns_; }
  // In the back end's memory.
  [[nodiscard]] uint16_t* data() const { return buffer_.get() + start_; }

  std::span<uint16_t> row(int64_t index) {
    return {host_.data() + start_ + index * stride_, static_cast<size_t>(columns_)};
  }
  [[nodiscard]] std::span<const uint16_t> row(int64_t index) const {
    return {host_.data() + start_ + index * stride_, static_cast<size_t>(columns_)};
  }

  // The host's copy, guards included.
  [[nodiscard]] const std::vector<uint16_t>& image() const { return host_; }
  // The same without them.
  [[nodiscard]] std::vector<uint16_t> elements() const;

  void upload() const;
  void download();
  // Sets every element, and every guard, to kGuard.
  void reset();

  // Whether the back end's copy, guards included, is still the host's.
  [[nodiscard]] bool unchanged() const;
  // Of the host's copy.
  [[nodiscard]] bool guards_intact() const;

 private:
  Memory memory_;
  int64_t rows_;
  int64_t columns_;
  int64_t stride_;
  int64_t start_;
  std::vector<uint16_t> host_;
  std::shared_ptr<uint16_t> buffer_;
};

}  // namespace solgemm::test
