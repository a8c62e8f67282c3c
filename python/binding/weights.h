// Weight arguments as the library must see them: dense rows, or a buffer of packed ones.
#pragma once

#include <cstdint>
#include <optional>

#include "operand.h"
#include "solgemm/solgemm.h"

namespace solgemm::binding {

[[noreturn]] inline void refuse_strides(const Operand& weight) {
  weight.refuse("has strides " + to_text(weight.strides()),
                "contiguous rows. Weights are never copied: call .contiguous() on it once");
}

inline int64_t weight_stride(const Operand& weight) {
  const std::optional<int64_t> stride = weight.row_stride();
  if (!stride) refuse_strides(weight);
  return *stride;
}

// Of [experts, rows, columns], whose experts may lie any distance apart.
inline int64_t stacked_row_stride(const Operand& stack) {
  const int64_t columns = stack.columns();
  if (stack.rows() == 0 || columns == 0) return columns;
  const int64_t stride = stack.sizes()[1] == 1 ? columns : stack.strides()[1];
  if (stride < columns || (columns > 1 && stack.strides()[2] != 1)) refuse_strides(stack);
  return stride;
}

inline solgemm_dtype weight_dtype(const Operand& weight) {
  weight.require_16_bits();
  return weight.dtype() == aoti_torch_dtype_bfloat16() ? SOLGEMM_BF16 : SOLGEMM_F16;
}

inline size_t byte_count(const Operand& buffer) {
  buffer.require_dtype(aoti_torch_dtype_uint8(), "a buffer of packed weights");
  if (buffer.sizes().size() != 1 || !buffer.row_stride()) buffer.refuse_shape("contiguous bytes");
  return static_cast<size_t>(buffer.columns());
}

// A graph outlives a repacking, so no caller knows how much of the buffer is in use.
inline solgemm_packed packed_weights(const Operand& buffer, Sizes shape) {
  solgemm_packed packed{};
  packed.struct_size = sizeof(packed);
  packed.data = const_cast<void*>(buffer.data());
  packed.bytes = byte_count(buffer);
  packed.experts = shape.size() == 3 ? shape[0] : 0;
  packed.rows = shape[shape.size() - 2];
  packed.columns = shape.back();
  packed.backend = buffer.on_cuda() ? SOLGEMM_CUDA : SOLGEMM_CPU;
  return packed;
}

}  // namespace solgemm::binding
