// A tensor argument as the library must see it, with errors that name the argument.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

namespace solgemm::binding {

using torch::stable::Tensor;
using Sizes = std::span<const int64_t>;

inline constexpr int64_t kAlignedElements = 8;
inline constexpr int64_t kAlignedBytes = 16;

inline std::string to_text(Sizes sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

[[noreturn]] inline void refuse(const char* name, const std::string& found,
                                const std::string& expected) {
  throw std::runtime_error(std::string("solgemm: ") + name + " " + found + "; expected " +
                           expected);
}

class Operand {
 public:
  // The tensor must outlive this view of it.
  Operand(const char* name, const Tensor& tensor) : name_(name), tensor_(&tensor) {
    if (!tensor.defined()) refuse("is None", "a tensor");
    int32_t layout = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(tensor.get(), &layout));
    if (layout != aoti_torch_layout_strided()) {
      refuse("has a sparse or opaque layout", "torch.strided: call .to_dense() on it");
    }
    const auto sizes = tensor.sizes();
    int64_t* strides = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(tensor.get(), &strides));
    sizes_ = {sizes.data(), sizes.size()};
    strides_ = {strides, sizes.size()};
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype_));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device_type_));
    device_index_ = tensor.get_device_index();
  }

  [[nodiscard]] Sizes sizes() const { return sizes_; }
  [[nodiscard]] Sizes strides() const { return strides_; }
  [[nodiscard]] int32_t device_index() const { return device_index_; }
  [[nodiscard]] bool on_cuda() const { return device_type_ == aoti_torch_device_type_cuda(); }
  [[nodiscard]] int32_t dtype() const { return dtype_; }
  [[nodiscard]] const void* data() const { return tensor_->const_data_ptr(); }
  [[nodiscard]] void* mutable_data() const { return tensor_->mutable_data_ptr(); }

  // The tensor is a matrix whose rows lie along its last dimension.
  [[nodiscard]] int64_t columns() const { return sizes_.empty() ? 1 : sizes_.back(); }
  [[nodiscard]] int64_t rows() const {
    int64_t rows = 1;
    for (size_t dim = 0; dim + 1 < sizes_.size(); ++dim) rows *= sizes_[dim];
    return rows;
  }

  // Nothing, unless the rows are contiguous, evenly spaced and do not overlap.
  [[nodiscard]] std::optional<int64_t> row_stride() const {
    if (rows() == 0 || columns() == 0) return columns();
    if (columns() > 1 && strides_.back() != 1) return std::nullopt;
    int64_t stride = columns();
    int64_t inner_rows = 1;
    for (auto dim = std::ssize(sizes_) - 2; dim >= 0; --dim) {
      const int64_t size = sizes_[static_cast<size_t>(dim)];
      const int64_t step = strides_[static_cast<size_t>(dim)];
      if (size == 1) continue;
      if (inner_rows == 1) stride = step;
      if (stride < columns() || step != stride * inner_rows) return std::nullopt;
      inner_rows *= size;
    }
    return stride;
  }

  [[nodiscard]] void* contiguous_data() const {
    if (row_stride() != columns())
      refuse("has strides " + to_text(strides_), "a contiguous tensor");
    return mutable_data();
  }

  // Whether every row starts on 16 bytes, as the tuned kernels need.
  [[nodiscard]] bool rows_aligned(int64_t row_stride) const {
    return reinterpret_cast<uintptr_t>(data()) % kAlignedBytes == 0 &&
           (rows() <= 1 || row_stride % kAlignedElements == 0);
  }

  void require_16_bits() const {
    if (dtype_ != aoti_torch_dtype_bfloat16() && dtype_ != aoti_torch_dtype_float16()) {
      refuse_dtype("float16 or bfloat16");
    }
  }

  void require_bfloat16() const {
    if (dtype_ != aoti_torch_dtype_bfloat16()) {
      refuse_dtype("bfloat16: only bf16 can be packed");
    }
  }

  // `source` is the argument that decides the type.
  void require_dtype(int32_t dtype, const char* source) const {
    if (dtype_ != dtype) {
      refuse_dtype(dtype_name(dtype) + ", as " + source);
    }
  }

  void require_device_of(const Operand& other) const {
    if (device_type_ != other.device_type_ || device_index_ != other.device_index_) {
      refuse("is on " + device_name(), other.device_name() + ", as " + other.name_);
    }
  }

  [[noreturn]] void refuse_dtype(const std::string& expected) const {
    refuse("has dtype " + dtype_name(dtype_), expected);
  }

  [[noreturn]] void refuse_shape(const std::string& expected) const {
    refuse("has shape " + to_text(sizes_), expected);
  }

  [[noreturn]] void refuse(const std::string& found, const std::string& expected) const {
    binding::refuse(name_, found, expected);
  }

 private:
  [[nodiscard]] std::string device_name() const {
    return on_cuda() ? "cuda:" + std::to_string(device_index_) : "cpu";
  }

  // Any other type than these can only be the tensor's own.
  [[nodiscard]] std::string dtype_name(int32_t dtype) const {
    if (dtype == aoti_torch_dtype_bfloat16()) return "bfloat16";
    if (dtype == aoti_torch_dtype_float16()) return "float16";
    if (dtype == aoti_torch_dtype_float32()) return "float32";
    if (dtype == aoti_torch_dtype_float64()) return "float64";
    if (dtype == aoti_torch_dtype_uint8()) return "uint8";
    return torch::headeronly::toString(tensor_->scalar_type());
  }

  const char* name_;
  const Tensor* tensor_;
  Sizes sizes_;
  Sizes strides_;
  int32_t dtype_ = 0;
  int32_t device_type_ = 0;
  int32_t device_index_ = 0;
};

}  // namespace solgemm::binding
