// A softmax router's choice of experts, on the GPU that holds its logits.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cuda_backend.h"
#include "device.h"
#include "error.h"
#include "experts/slots.h"
#include "experts/top_k.h"
#include "operand.h"

namespace solgemm::binding {

inline void require_matrix(const Operand& operand, const Operand& logits, int64_t columns) {
  operand.require_device_of(logits);
  if (operand.rows() != logits.rows() || operand.columns() != columns ||
      operand.row_stride() != columns) {
    operand.refuse_shape("a contiguous row of " + std::to_string(columns) + " for each token");
  }
}

inline void top_k_into(const Tensor& logits_tensor, const Tensor& ids_tensor,
                       const Tensor& weights_tensor, bool renormalize,
                       const std::optional<Tensor>& padding_tensor) {
  using internal::experts::kMostExperts;
  using internal::experts::LogitType;
  using internal::experts::TopK;
  const Operand logits("logits", logits_tensor);
  const Operand ids("ids", ids_tensor);
  const Operand weights("weights", weights_tensor);
  const int64_t experts = logits.columns();
  const int64_t slots = ids.columns();
  if (slots < 1 || slots > TopK::kMostSlots) ids.refuse_shape("1 to 32 slots for each token");
  if (experts < slots || experts > kMostExperts || logits.rows() > INT32_MAX / 2) {
    logits.refuse_shape("from top_k to 1024 experts, and under 2^30 tokens");
  }
  require_matrix(logits, logits, experts);
  require_matrix(ids, logits, slots);
  require_matrix(weights, logits, slots);
  if (ids.dtype() != aoti_torch_dtype_int32()) ids.refuse_dtype("int32");
  if (weights.dtype() != aoti_torch_dtype_float32()) weights.refuse_dtype("float32");
  TopK top_k{.tokens = static_cast<int>(logits.rows()),
             .experts = static_cast<int>(experts),
             .top_k = static_cast<int>(slots),
             .renormalize = renormalize,
             .logits = logits.data(),
             .ids = static_cast<int32_t*>(ids.mutable_data()),
             .weights = static_cast<float*>(weights.mutable_data())};
  if (logits.dtype() != aoti_torch_dtype_float32()) {
    logits.require_16_bits();
    top_k.type = logits.dtype() == aoti_torch_dtype_float16() ? LogitType::kF16 : LogitType::kBf16;
  }
  if (padding_tensor) {
    const Operand padding("is_padding", *padding_tensor);
    require_matrix(padding, logits, 1);
    if (padding.dtype() != aoti_torch_dtype_bool()) padding.refuse_dtype("bool");
    top_k.is_padding = static_cast<const bool*>(padding.data());
  }
  if (!logits.on_cuda()) logits.refuse("is on the CPU", "a CUDA tensor");
  if (top_k.tokens == 0) return;
  const CurrentDevice device(logits);
  try {
    launch(top_k, internal::current_gpu(), device.stream());
  } catch (const internal::Failure& failure) {
    raise(failure.status(), failure.what());
  }
}

}  // namespace solgemm::binding
