// The PyTorch operators, on the stable ABI. Fakes, gradients and autocast are added in _ops.py.
#include <dlfcn.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "operand.h"
#include "solgemm/solgemm.h"

namespace solgemm::binding {
namespace {

// Looked up at run time, so that the binding also loads into a PyTorch that has no CUDA.
void* current_stream(int32_t device_index) {
  using Getter = AOTITorchError (*)(int32_t, void**);
  static const auto getter = reinterpret_cast<Getter>(dlsym(
      dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  void* stream = nullptr;
  if (getter == nullptr || getter(device_index, &stream) != TORCH_SUCCESS) {
    throw std::runtime_error(
        "solgemm: this PyTorch has no CUDA stream to give; install a build "
        "for NVIDIA GPUs");
  }
  return stream;
}

void check(solgemm_status status) {
  if (status == SOLGEMM_OK) return;
  std::string message = std::string("solgemm: ") + solgemm_last_error();
  if (status == SOLGEMM_INVALID_ARGUMENT) {
    message += " (a is x, b is weight and c is out)";
  } else if (status == SOLGEMM_UNSUPPORTED || status == SOLGEMM_NO_DEVICE) {
    message +=
        ". CUDA tensors need solgemm built where nvcc 13 is on PATH, a driver for CUDA 13 and a "
        "GPU of compute capability 8.0 or later; otherwise use torch.nn.functional.linear";
  }
  throw std::runtime_error(message);
}

int64_t weight_stride(const Operand& weight) {
  const std::optional<int64_t> stride = weight.row_stride();
  if (!stride) {
    weight.refuse("has strides " + to_text(weight.strides()),
                  "contiguous rows. Weights are never copied: call .contiguous() on it once");
  }
  return *stride;
}

// One call of the library, put together an operand at a time on the weight's device.
class Call {
 public:
  explicit Call(const Tensor& weight, uint32_t flags = 0) : weight_("weight", weight) {
    weight_.require_16_bits();
    if (weight_.sizes().empty() || weight_.sizes().size() > 2) {
      weight_.refuse_shape("[out_features, in_features]");
    }
    args_.struct_size = sizeof(args_);
    args_.flags = flags;
    args_.backend = weight_.on_cuda() ? SOLGEMM_CUDA : SOLGEMM_CPU;
    args_.dtype = weight_.is_bf16() ? SOLGEMM_BF16 : SOLGEMM_F16;
    args_.n = weight_.rows();
    args_.k = weight_.columns();
    args_.b = weight_.data();
    args_.ldb = weight_stride(weight_);
    weights_aligned_ = weight_.rows_aligned(args_.ldb);
    if (weight_.on_cuda()) {
      device_guard_.emplace(weight_.device_index());
      args_.stream = current_stream(weight_.device_index());
    }
  }

  void set_swiglu(const std::optional<Tensor>& up_weight) {
    args_.epilogue = SOLGEMM_SWIGLU;
    if (weight_.sizes().size() != 2) weight_.refuse_shape("[out_features, in_features]");
    if (!up_weight) {
      if (args_.n % 2 != 0) weight_.refuse_shape("an even number of rows, the gate half first");
      args_.n /= 2;
      return;
    }
    const Operand up = operand("up_weight", *up_weight);
    if (!std::ranges::equal(up.sizes(), weight_.sizes())) {
      up.refuse_shape(to_text(weight_.sizes()) + ", as weight");
    }
    args_.b_up = up.data();
    args_.ldb_up = weight_stride(up);
    weights_aligned_ = weights_aligned_ && up.rows_aligned(args_.ldb_up);
  }

  void set_bias(const std::optional<Tensor>& tensor) {
    if (!tensor) return;
    const Operand bias = operand("bias", *tensor);
    const std::array sizes{args_.n};
    if (bias.sizes().size() > 1 || (bias.columns() != args_.n && bias.columns() != 1)) {
      bias.refuse_shape(to_text(sizes) + " or a single value");
    }
    args_.bias = bias.data();
    if (bias.columns() == args_.n && bias.row_stride()) return;
    bias_copy_ = bias.new_rows(sizes, args_.n);
    args_.bias = torch::stable::copy_(*bias_copy_, *tensor).const_data_ptr();
  }

  // Comes after the weights: x is made as aligned as they are, so that they alone decide which
  // kernel runs, and with it the result's bits.
  void set_input(const Tensor& tensor) {
    Operand x = operand("x", tensor);
    if (x.sizes().empty() || x.columns() != args_.k) {
      x.refuse_shape("[..., " + std::to_string(args_.k) + "], to match weight's " +
                     to_text(weight_.sizes()));
    }
    output_sizes_.assign(x.sizes().begin(), x.sizes().end());
    output_sizes_.back() = args_.n;
    if (weight_.sizes().size() == 1) output_sizes_.pop_back();

    const std::optional<int64_t> stride = x.row_stride();
    if (!stride || (weights_aligned_ && !x.rows_aligned(*stride))) {
      x = Operand("x", input_copy_.emplace(x.aligned_copy()));
    }
    args_.m = x.rows();
    args_.a = x.data();
    args_.lda = x.row_stride().value_or(0);
  }

  Tensor run() {
    Tensor output =
        weight_.new_rows(output_sizes_, output_sizes_.empty() ? 1 : output_sizes_.back());
    write(output, args_.n);
    return output;
  }

  void run_into(Tensor& tensor) {
    const Operand out = operand("out", tensor);
    if (!std::ranges::equal(out.sizes(), output_sizes_)) out.refuse_shape(to_text(output_sizes_));
    const std::optional<int64_t> stride = out.row_stride();
    if (stride && weight_.sizes().size() == 2) {
      write(tensor, *stride);
      return;
    }
    for (size_t dim = 0; dim < out.sizes().size(); ++dim) {
      if (out.sizes()[dim] > 1 && out.strides()[dim] == 0) {
        out.refuse("has strides " + to_text(out.strides()), "a place for every element");
      }
    }
    torch::stable::copy_(tensor, run());
  }

  [[nodiscard]] std::string kernel_name() const {
    std::array<char, 64> plan{};
    check(solgemm_plan_name(&args_, plan.data(), plan.size()));
    const std::string name = plan.data();
    return name.substr(0, name.find('-'));
  }

 private:
  [[nodiscard]] Operand operand(const char* name, const Tensor& tensor) const {
    const Operand result(name, tensor);
    result.require_dtype_and_device_of(weight_);
    return result;
  }

  void write(const Tensor& output, int64_t row_stride) {
    args_.c = output.mutable_data_ptr();
    args_.ldc = row_stride;
    check(solgemm_gemm(&args_));
  }

  Operand weight_;
  std::optional<torch::stable::accelerator::DeviceGuard> device_guard_;
  solgemm_args args_{};
  bool weights_aligned_ = false;
  std::optional<Tensor> bias_copy_;
  std::optional<Tensor> input_copy_;
  std::vector<int64_t> output_sizes_;
};

template <uint32_t kFlags>
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  Call call(weight, kFlags);
  call.set_input(x);
  call.set_bias(bias);
  return call.run();
}

void linear_out(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                Tensor out) {
  Call call(weight);
  call.set_input(x);
  call.set_bias(bias);
  call.run_into(out);
}

template <uint32_t kFlags>
Tensor swiglu(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& up_weight) {
  Call call(weight, kFlags);
  call.set_swiglu(up_weight);
  call.set_input(x);
  return call.run();
}

std::string kernel_name(const Tensor& weight) { return Call(weight).kernel_name(); }

std::string version() { return solgemm_version(); }

template <uint32_t kFlags>
void bind_products(auto& library, const char* linear_name, const char* swiglu_name) {
  constexpr auto kLinear = &linear<kFlags>;
  constexpr auto kSwiglu = &swiglu<kFlags>;
  library.impl(linear_name, TORCH_BOX(kLinear));
  library.impl(swiglu_name, TORCH_BOX(kSwiglu));
}

void bind_kernels(auto& library) {
  bind_products<0>(library, "linear", "swiglu");
  bind_products<0>(library, "_linear_inference", "_swiglu_inference");
  bind_products<SOLGEMM_CONSTANT_WEIGHTS>(library, "_linear_constant", "_swiglu_constant");
  library.impl("_linear_out", TORCH_BOX(&linear_out));
  library.impl("_kernel_name", TORCH_BOX(&kernel_name));
}

}  // namespace

STABLE_TORCH_LIBRARY(solgemm, library) {
  library.def("linear(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor");
  library.def("swiglu(Tensor x, Tensor weight, Tensor? up_weight=None) -> Tensor");
  // The same without gradients, whose Python kernel would cost every call several microseconds.
  library.def("_linear_inference(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor");
  library.def("_swiglu_inference(Tensor x, Tensor weight, Tensor? up_weight=None) -> Tensor");
  library.def("_linear_constant(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor");
  library.def("_swiglu_constant(Tensor x, Tensor weight, Tensor? up_weight=None) -> Tensor");
  library.def("_linear_out(Tensor x, Tensor weight, Tensor? bias, Tensor(a!) out) -> ()");
  library.def("_kernel_name(Tensor weight) -> str");
  library.def("_version() -> str");
}

STABLE_TORCH_LIBRARY_IMPL(solgemm, CPU, library) { bind_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(solgemm, CUDA, library) { bind_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(solgemm, CompositeExplicitAutograd, library) {
  library.impl("_version", TORCH_BOX(&version));
}

}  // namespace solgemm::binding
