#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "formats/packed/packer.h"
#include "formats/packed/stack.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal::packed {

// Of checked weights: the lone matrix, or one of a stack.
Dense dense_of(const solgemm_dense& weights, int64_t expert = 0);

Packer packer_for(const solgemm_dense& weights);

// All that packing must know of the weights before it writes.
class Survey {
 public:
  explicit Survey(const solgemm_dense& weights);

  [[nodiscard]] const StackLayout& layout() const { return layout_; }
  [[nodiscard]] int64_t exceptions() const { return exceptions_; }
  [[nodiscard]] uint32_t pooled_vectors() const { return static_cast<uint32_t>(pooled_vectors_); }
  [[nodiscard]] size_t pool_bytes() const { return pooled_vectors_ * sizeof(MaskVector); }
  [[nodiscard]] size_t bytes() const { return layout_.bytes(pooled_vectors_); }

  // Shares out a pool: each matrix's first vector, and the last one's end. If the pool is large
  // enough, each gets what it needs, and a share of the rest that can grow to its worst case.
  [[nodiscard]] std::vector<uint32_t> rooms(uint32_t capacity) const;

  // The bytes from a matrix's header on that Packer::encode expects to find.
  [[nodiscard]] std::vector<uint8_t> index(int64_t matrix, const SpillHeader& header,
                                           uint32_t first_vector) const;

 private:
  [[nodiscard]] std::span<const GroupSurvey> groups_of(int64_t matrix) const;

  StackLayout layout_;
  std::vector<GroupSurvey> groups_;
  int64_t exceptions_ = 0;
  int64_t pooled_vectors_ = 0;
};

}  // namespace solgemm::internal::packed
