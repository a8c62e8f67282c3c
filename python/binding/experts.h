// One call of solgemm_experts, on the device of its first stack.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "device.h"
#include "operand.h"
#include "solgemm/solgemm.h"
#include "weights.h"

namespace solgemm::binding {

// A call's sizes, which are all that its scratch depends on.
inline solgemm_experts_args experts_of_size(Sizes ids, Sizes down) {
  if (ids.size() != 2) refuse("ids", "has shape " + to_text(ids), "[tokens, top_k]");
  if (down.size() != 3) {
    refuse("down", "has shape " + to_text(down), "[experts, hidden, intermediate]");
  }
  solgemm_experts_args args{};
  args.struct_size = sizeof(args);
  args.tokens = ids[0];
  args.top_k = ids[1];
  args.experts = down[0];
  args.hidden = down[1];
  args.intermediate = down[2];
  return args;
}

// The experts' matrices: dense, or a buffer of packed ones if `packed_shape` is not empty.
class Stack {
 public:
  Stack(const char* name, const Tensor& tensor, Sizes packed_shape)
      : operand_(name, tensor), packed_shape_(packed_shape) {}

  [[nodiscard]] const Operand& operand() const { return operand_; }
  [[nodiscard]] bool is_packed() const { return !packed_shape_.empty(); }
  [[nodiscard]] Sizes shape() const { return is_packed() ? packed_shape_ : operand_.sizes(); }
  [[nodiscard]] int32_t dtype() const {
    return is_packed() ? aoti_torch_dtype_bfloat16() : operand_.dtype();
  }

  // The result points into this.
  solgemm_expert_matrices matrices() {
    if (is_packed()) {
      packed_ = packed_weights(operand_, packed_shape_);
      return {nullptr, 0, 0, &packed_};
    }
    return {operand_.data(), stacked_row_stride(operand_), operand_.strides()[0], nullptr};
  }

 private:
  Operand operand_;
  Sizes packed_shape_;
  solgemm_packed packed_{};
};

// Each setter refuses a bad argument.
class ExpertsCall {
 public:
  // The stacks must outlive it.
  ExpertsCall(Stack& gate_up, Stack& down, const Operand& ids, int32_t activation)
      : first_(gate_up.operand()),
        device_(first_),
        dtype_(gate_up.dtype()),
        args_(experts_of_size(ids.sizes(), down.shape())) {
    args_.backend = device_.backend();
    args_.stream = device_.stream();
    args_.plan = device_.plan();
    args_.activation = activation;
    args_.dtype = gate_up.is_packed() ? SOLGEMM_BF16 : weight_dtype(first_);
    down.operand().require_device_of(first_);
    if (!down.is_packed()) {
      down.operand().require_dtype(dtype_, "gate_up");
    } else if (!gate_up.is_packed()) {
      first_.require_dtype(down.dtype(), "down");
    }
    const int64_t halves = activation == SOLGEMM_RELU2 ? 1 : 2;
    const std::array expected{args_.experts, halves * args_.intermediate, args_.hidden};
    if (!std::ranges::equal(gate_up.shape(), expected)) {
      first_.refuse("has shape " + to_text(gate_up.shape()),
                    to_text(expected) + ", to match down's " + to_text(down.shape()) +
                        (halves == 1 ? " with no gate" : " with the gate half first"));
    }
    args_.gate_up = gate_up.matrices();
    args_.down = down.matrices();
    set_ids(ids);
  }

  // Returns false if it needs x in a plainer layout.
  bool set_input(const Operand& x) {
    const std::optional<int64_t> stride = token_stride(x);
    args_.x = x.data();
    args_.ldx = stride.value_or(0);
    return stride && x.rows_aligned(*stride);
  }

  void set_weights(const Operand& weights) {
    const bool is_wide = weights.dtype() == aoti_torch_dtype_float32();
    if (!is_wide) weights.require_dtype(dtype_, "x, or float32");
    args_.weight_type = is_wide ? SOLGEMM_WEIGHTS_F32 : SOLGEMM_WEIGHTS_AS_INPUT;
    args_.weights = slots(weights);
  }

  void set_output(const Operand& out, const Operand& scratch) {
    args_.ldy = token_stride(out).value_or(0);
    args_.y = out.mutable_data();
    scratch.require_device_of(first_);
    args_.scratch_bytes = byte_count(scratch);
    args_.scratch = scratch.mutable_data();
  }

  void set_preactivations(const Operand& rows) {
    rows.require_device_of(first_);
    rows.require_dtype(dtype_, "gate_up");
    const std::array expected{args_.tokens * args_.top_k, 2 * args_.intermediate};
    if (!std::ranges::equal(rows.sizes(), expected)) rows.refuse_shape(to_text(expected));
    args_.preactivations = rows.contiguous_data();
  }

  void run(int64_t sm_limit) {
    args_.sm_limit = sm_limit;
    check(solgemm_experts(&args_));
  }

  [[nodiscard]] bool on_default_stream() const { return args_.stream == nullptr; }

 private:
  void set_ids(const Operand& ids) {
    const bool is_wide = ids.dtype() == aoti_torch_dtype_int64();
    if (!is_wide && ids.dtype() != aoti_torch_dtype_int32()) ids.refuse_dtype("int32 or int64");
    args_.id_type = is_wide ? SOLGEMM_IDS_I64 : SOLGEMM_IDS_I32;
    args_.ids = slots(ids);
  }

  void require_rows_of(const Operand& operand, int64_t columns, const char* source) const {
    operand.require_device_of(first_);
    const std::array expected{args_.tokens, columns};
    if (!std::ranges::equal(operand.sizes(), expected)) {
      operand.refuse_shape(to_text(expected) + ", to match " + source);
    }
  }

  [[nodiscard]] solgemm_slots slots(const Operand& values) const {
    require_rows_of(values, args_.top_k, "ids");
    return {values.data(), values.strides()[0], values.strides()[1]};
  }

  [[nodiscard]] std::optional<int64_t> token_stride(const Operand& tokens) const {
    require_rows_of(tokens, args_.hidden, "ids and down");
    tokens.require_dtype(dtype_, "gate_up");
    return tokens.row_stride();
  }

  const Operand& first_;
  CurrentDevice device_;
  int32_t dtype_;  // PyTorch's
  solgemm_experts_args args_;
};

}  // namespace solgemm::binding
