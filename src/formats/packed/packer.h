// What a back end does of packing.
#pragma once

#include <cstdint>
#include <span>

#include "formats/packed/decode.h"
#include "formats/packed/encode.h"

namespace solgemm::internal::packed {

// What must be known of each group of rows before any can be written.
struct GroupSurvey {
  uint8_t bases[kUnitRows];
  uint64_t exceptions;
  uint64_t pooled_vectors;
};

struct Packer {
  void (*survey)(const Dense& weights, std::span<GroupSurvey> groups);
  // Of a buffer's bytes, to or from the host. A write may be unfinished when it returns.
  void (*copy)(const Dense& weights, void* target, const void* source, size_t bytes);
  // Writes all else. The target has its bases already, and the start of each group's first stretch.
  void (*encode)(const Dense& weights, const Target& target);
  // Returns when all of those are done.
  void (*finish)(const Dense& weights);
  void (*decode)(const Matrix& matrix, const Dense& weights);
};

Packer cpu_packer();

// Throws a Failure in a build without CUDA.
Packer gpu_packer();

}  // namespace solgemm::internal::packed
