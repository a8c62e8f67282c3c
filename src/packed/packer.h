// What a back end does of packing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "packed/decode.h"
#include "packed/encode.h"

namespace solgemm::internal::packed {

// A buffer's bases and starts, as they lie in it.
class Index {
 public:
  explicit Index(const Layout& layout)
      : base_words_(layout.groups * kUnitRows / 4), words_(base_words_ + layout.lists() + 1) {}

  [[nodiscard]] uint8_t* bases() { return reinterpret_cast<uint8_t*>(words_.data()); }
  [[nodiscard]] std::span<uint32_t> starts() { return std::span(words_).subspan(base_words_); }
  [[nodiscard]] std::span<uint32_t> words() { return words_; }

 private:
  size_t base_words_;
  std::vector<uint32_t> words_;
};

struct Packer {
  // Fills in the bases, and puts each list's length where its start will be.
  void (*survey)(const Dense& weights, Index& index);
  // Writes the whole buffer, and returns when that is done.
  void (*encode)(const Dense& weights, Index& index, uint8_t* buffer);
  void (*decode)(const Matrix& matrix, const Dense& weights);
};

Packer cpu_packer();

// Throws a Failure in a build without CUDA.
Packer gpu_packer();

}  // namespace solgemm::internal::packed
