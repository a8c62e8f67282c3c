// A slot is one of a token's top_k choices: an expert's id, and a weight. They are counted token by
// token.
#pragma once

#include <cstdint>

#include "host_device.h"

namespace solgemm::internal::experts {

inline constexpr int kMostExperts = 1024;
inline constexpr int kNoExpert = -1;

// Of any type and strides.
struct SlotValues {
  const void* data = nullptr;
  int64_t token_stride = 0;
  int64_t slot_stride = 0;
  bool is_wide = false;  // ids of 64 bits, or weights of 32

  template <typename Value>
  [[nodiscard]] SOLGEMM_HOST_DEVICE Value at(int64_t token, int64_t slot) const {
    return static_cast<const Value*>(data)[(token * token_stride) + (slot * slot_stride)];
  }
};

SOLGEMM_HOST_DEVICE inline int expert_of(const SlotValues& ids, int64_t token, int64_t slot,
                                         int experts) {
  const int64_t id = ids.is_wide ? ids.at<int64_t>(token, slot) : ids.at<int32_t>(token, slot);
  return id >= 0 && id < experts ? static_cast<int>(id) : kNoExpert;
}

}  // namespace solgemm::internal::experts
