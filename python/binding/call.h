// One call of solgemm_gemm, put together an operand at a time on the weight's device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "device.h"
#include "operand.h"
#include "solgemm/solgemm.h"
#include "weights.h"

namespace solgemm::binding {

// Each setter refuses a bad argument. One that returns false needs its operand in a plainer layout.
class Call {
 public:
  // If packed_rows is negative the weight is dense; otherwise it is a buffer of that shape.
  Call(const Tensor& weight, int64_t packed_rows, int64_t packed_columns)
      : weight_("weight", weight),
        device_(weight_),
        packed_shape_{packed_rows, packed_columns},
        shape_(is_packed() ? Sizes(packed_shape_) : weight_.sizes()),
        dtype_(is_packed() ? aoti_torch_dtype_bfloat16() : weight_.dtype()) {
    args_.struct_size = sizeof(args_);
    args_.backend = device_.backend();
    args_.stream = device_.stream();
    args_.plan = device_.plan();
    args_.dtype = is_packed() ? SOLGEMM_BF16 : weight_dtype(weight_);
    if (shape_.empty() || shape_.size() > 2) refuse_weight_shape("[out_features, in_features]");
    args_.n = shape_.size() == 2 ? shape_.front() : 1;
    args_.k = shape_.back();
    if (is_packed()) {
      packed_ = packed_weights(weight_, shape_);
      args_.b_packed = &packed_;
      weights_aligned_ = args_.k % kAlignedElements == 0;
    } else {
      args_.b = weight_.data();
      args_.ldb = weight_stride(weight_);
      weights_aligned_ = weight_.rows_aligned(args_.ldb);
    }
  }

  // It points into itself.
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void set_gate(int32_t epilogue, const std::optional<Tensor>& up_weight) {
    args_.epilogue = epilogue;
    if (shape_.size() != 2) refuse_weight_shape("[out_features, in_features]");
    if (!up_weight) {
      if (args_.n % 2 != 0) refuse_weight_shape("an even number of rows, the gate half first");
      args_.n /= 2;
      return;
    }
    if (is_packed()) {
      const Operand up("up_weight", *up_weight);
      up.require_device_of(weight_);
      packed_up_ = packed_weights(up, shape_);
      args_.b_up_packed = &packed_up_;
      return;
    }
    const Operand up = operand("up_weight", *up_weight);
    if (!std::ranges::equal(up.sizes(), shape_)) up.refuse_shape(to_text(shape_) + ", as weight");
    args_.b_up = up.data();
    args_.ldb_up = weight_stride(up);
    weights_aligned_ = weights_aligned_ && up.rows_aligned(args_.ldb_up);
  }

  // Comes after the weights: x must be as aligned as they are, so that they alone decide which
  // kernel runs, and with it the result's bits.
  bool set_input(const Tensor& tensor) {
    const Operand x = operand("x", tensor);
    if (x.sizes().empty() || x.columns() != args_.k) {
      x.refuse_shape("[..., " + std::to_string(args_.k) + "], to match weight's " +
                     to_text(shape_));
    }
    leading_sizes_ = x.sizes().first(x.sizes().size() - 1);
    const std::optional<int64_t> stride = x.row_stride();
    args_.m = x.rows();
    args_.a = x.data();
    args_.lda = stride.value_or(0);
    return stride && (!weights_aligned_ || x.rows_aligned(*stride));
  }

  bool set_bias(const Tensor& tensor) {
    const Operand bias = operand("bias", tensor);
    if (bias.sizes().size() > 1 || (bias.columns() != args_.n && bias.columns() != 1)) {
      bias.refuse_shape(to_text(std::array{args_.n}) + " or a single value");
    }
    args_.bias = bias.data();
    return bias.columns() == args_.n && bias.row_stride();
  }

  bool set_output(const Tensor& tensor, bool as_float32) {
    const Operand out = as_float32 ? output("out", tensor, aoti_torch_dtype_float32(), "out_dtype")
                                   : output("out", tensor, dtype_, "weight");
    const std::optional<int64_t> stride = out.row_stride();
    args_.output = as_float32 ? SOLGEMM_OUTPUT_F32 : SOLGEMM_OUTPUT_AS_INPUT;
    args_.c = out.mutable_data();
    if (shape_.size() == 1) {
      args_.ldc = 1;
      return stride == out.columns();
    }
    args_.ldc = stride.value_or(0);
    return stride.has_value();
  }

  void set_preactivations(const Tensor& gate, const Tensor& up) {
    args_.preactivations = output("gate", gate, dtype_, "weight").contiguous_data();
    args_.up_preactivations = output("up", up, dtype_, "weight").contiguous_data();
    args_.ld_preactivations = args_.n;
  }

  void run(uint32_t flags, int64_t sm_limit) {
    args_.sm_limit = sm_limit;
    args_.flags = flags;
    check(solgemm_gemm(&args_), kNames);
  }

  [[nodiscard]] bool is_packed() const { return packed_shape_[0] >= 0; }
  [[nodiscard]] bool on_default_stream() const { return args_.stream == nullptr; }

  [[nodiscard]] std::string kernel_name() const {
    solgemm_args args = args_;
    args.sm_limit = INT64_MAX;  // or a mistyped SOLGEMM_SM_LIMIT would pass for having no kernel
    std::array<char, 64> plan{};
    check(solgemm_plan_name(&args, plan.data(), plan.size()), kNames);
    const std::string name = plan.data();
    return name.substr(0, name.find('-'));
  }

 private:
  static constexpr const char* kNames = " (a is x, b is weight and c is out)";

  [[noreturn]] void refuse_weight_shape(const char* expected) const {
    weight_.refuse("has shape " + to_text(shape_), expected);
  }

  [[nodiscard]] Operand operand(const char* name, const Tensor& tensor) const {
    const Operand result(name, tensor);
    result.require_device_of(weight_);
    result.require_dtype(dtype_, "weight");
    return result;
  }

  void require_output_shape(const Operand& out) const {
    const Sizes sizes = out.sizes();
    const bool has_columns = shape_.size() == 2;
    if (sizes.size() == leading_sizes_.size() + (has_columns ? 1 : 0) &&
        std::ranges::equal(sizes.first(leading_sizes_.size()), leading_sizes_) &&
        (!has_columns || sizes.back() == args_.n)) {
      return;
    }
    std::vector<int64_t> expected(leading_sizes_.begin(), leading_sizes_.end());
    if (has_columns) expected.push_back(args_.n);
    out.refuse_shape(to_text(expected));
  }

  [[nodiscard]] Operand output(const char* name, const Tensor& tensor, int32_t dtype,
                               const char* dtype_source) const {
    const Operand out(name, tensor);
    out.require_device_of(weight_);
    out.require_dtype(dtype, dtype_source);
    require_output_shape(out);
    for (size_t dim = 0; dim < out.sizes().size() && args_.m * args_.n != 0; ++dim) {
      if (out.sizes()[dim] > 1 && out.strides()[dim] == 0) {
        out.refuse("has strides " + to_text(out.strides()), "a place for every element");
      }
    }
    return out;
  }

  Operand weight_;
  CurrentDevice device_;
  std::array<int64_t, 2> packed_shape_;
  Sizes shape_;    // of the weight, unpacked
  int32_t dtype_;  // PyTorch's, of every input
  solgemm_args args_{};
  solgemm_packed packed_{};
  solgemm_packed packed_up_{};
  bool weights_aligned_ = false;
  Sizes leading_sizes_;  // x's, but for the last
};

}  // namespace solgemm::binding
