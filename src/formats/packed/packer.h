// What a back end does of packing.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "formats/packed/decode.h"
#include "formats/packed/encode.h"

namespace solgemm::internal::packed {

// A buffer's header, bases and starts, as they lie in it. All are zero at first.
class Index {
 public:
  explicit Index(const Layout& layout)
      : first_start_((layout.starts() - layout.header()) / 4),
        words_((layout.exceptions() - layout.header()) / 4) {}

  void set_header(const SpillHeader& header) { std::memcpy(words_.data(), &header, sizeof header); }
  [[nodiscard]] uint8_t* bases() {
    return reinterpret_cast<uint8_t*>(words_.data()) + sizeof(SpillHeader);
  }
  [[nodiscard]] std::span<uint32_t> starts() { return std::span(words_).subspan(first_start_); }
  [[nodiscard]] std::span<uint32_t> words() { return words_; }

 private:
  size_t first_start_;
  std::vector<uint32_t> words_;
};

struct Packer {
  // Fills in the bases, and puts each list's length where its start will be.
  void (*survey)(const Dense& weights, Index& index);
  // Writes the units, the index and the exceptions, and returns when that is done.
  void (*encode)(const Dense& weights, Index& index, uint8_t* buffer, uint32_t* exceptions);
  void (*decode)(const Matrix& matrix, const Dense& weights);
};

Packer cpu_packer();

// Throws a Failure in a build without CUDA.
Packer gpu_packer();

}  // namespace solgemm::internal::packed
