// A softmax router's choice of experts. It exists so that no kernel without dependent launch stands
// between a router's product and its layer.
#pragma once

#include <cstdint>

#include "gpu.h"

namespace solgemm::internal::experts {

enum class LogitType : uint8_t { kF16, kBf16, kF32 };

// Each token gets the experts of its largest logits, in falling order; the first of equals wins. A
// weight is the softmax of a logit, or 0 where that is NaN. All arrays are contiguous.
struct TopK {
  static constexpr int kMostSlots = 32;

  int tokens = 0;   // 1 or more
  int experts = 0;  // top_k to kMostExperts
  int top_k = 0;    // 1 to kMostSlots
  LogitType type = LogitType::kF32;
  bool renormalize = false;  // the softmax is then over the chosen experts alone
  const void* logits = nullptr;
  const bool* is_padding = nullptr;  // may be null; such a token gets kNoExpert, and weights of 0
  int32_t* ids = nullptr;
  float* weights = nullptr;
};

// Queues one kernel. In a build without CUDA this throws a Failure that says so.
void launch(const TopK& top_k, const Gpu& gpu, void* stream);

}  // namespace solgemm::internal::experts
