// The C API as PyTorch operators, on the stable ABI. None of them allocates: that ABI would print
// PyTorch's out-of-memory error and then lose its type. The package calls them.
#include <torch/csrc/stable/library.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "call.h"
#include "device.h"
#include "error.h"
#include "experts.h"
#include "operand.h"
#include "packing.h"
#include "solgemm/solgemm.h"
#include "top_k.h"
#include "weights.h"

namespace solgemm::binding {
namespace {

using OptionalTensor = std::optional<Tensor>;
using Shape = std::vector<int64_t>;

// Every argument costs an eager call time, even at its default, so the options share one number.
constexpr int64_t kConstantWeights = 1;
constexpr int64_t kFloat32 = 2;
constexpr int64_t kSmLimitUnit = 4;
constexpr int64_t kEpilogueUnit = kSmLimitUnit << 16;

// What is left for the caller of a product to do.
constexpr int64_t kDone = 0;
constexpr int64_t kNeedsPlainerLayout = 1;  // of x, the bias or out; nothing was written
constexpr int64_t kMayBeCaptured = 2;       // it read packed weights, and not on the default stream

int64_t run(Call& call, const Tensor& x, const Tensor& out, const OptionalTensor& bias_or_up_weight,
            int64_t options, const Tensor* gate = nullptr, const Tensor* up = nullptr) {
  const auto epilogue = static_cast<int32_t>(options / kEpilogueUnit);
  const bool gated = epilogue != SOLGEMM_LINEAR;
  if (gated) call.set_gate(epilogue, bias_or_up_weight);
  const bool takes_input = call.set_input(x);
  const bool takes_bias = gated || !bias_or_up_weight || call.set_bias(*bias_or_up_weight);
  const bool takes_output = call.set_output(out, (options & kFloat32) != 0);
  if (gate != nullptr) call.set_preactivations(*gate, *up);
  if (!takes_input || !takes_bias || !takes_output) return kNeedsPlainerLayout;
  call.run((options & kConstantWeights) != 0 ? SOLGEMM_CONSTANT_WEIGHTS : 0,
           options % kEpilogueUnit / kSmLimitUnit);
  return call.is_packed() && !call.on_default_stream() ? kMayBeCaptured : kDone;
}

int64_t gemm(const Tensor& x, const Tensor& weight, const Tensor& out,
             const OptionalTensor& bias_or_up_weight, int64_t options, int64_t packed_rows,
             int64_t packed_columns) {
  Call call(weight, packed_rows, packed_columns);
  return run(call, x, out, bias_or_up_weight, options);
}

// The same for training, where a gated call also writes gate and up.
int64_t gemm_keeping(const Tensor& x, const Tensor& weight, const Tensor& out,
                     const OptionalTensor& up_weight, int64_t options, const Tensor& gate,
                     const Tensor& up, int64_t packed_rows, int64_t packed_columns) {
  Call call(weight, packed_rows, packed_columns);
  return run(call, x, out, up_weight, options, &gate, &up);
}

std::string kernel_name(const Tensor& weight, int64_t packed_rows, int64_t packed_columns) {
  return Call(weight, packed_rows, packed_columns).kernel_name();
}

int64_t experts_into(const Tensor& x, const Tensor& gate_up_tensor, const Tensor& down_tensor,
                     const Tensor& ids, const Tensor& weights, const Tensor& out,
                     const Tensor& scratch, int64_t activation, int64_t sm_limit,
                     const Shape& gate_up_shape, const Shape& down_shape,
                     const OptionalTensor& preactivations) {
  Stack gate_up("gate_up", gate_up_tensor, gate_up_shape);
  Stack down("down", down_tensor, down_shape);
  ExpertsCall call(gate_up, down, {"ids", ids}, static_cast<int32_t>(activation));
  const bool takes_input = call.set_input({"x", x});
  call.set_weights({"weights", weights});
  call.set_output({"out", out}, {"scratch", scratch});
  if (preactivations) call.set_preactivations({"preactivations", *preactivations});
  if (!takes_input) return kNeedsPlainerLayout;
  call.run(sm_limit);
  const bool is_packed = gate_up.is_packed() || down.is_packed();
  return is_packed && !call.on_default_stream() ? kMayBeCaptured : kDone;
}

int64_t experts_scratch_size(const Shape& ids_shape, const Shape& down_shape) {
  const solgemm_experts_args args = experts_of_size(ids_shape, down_shape);
  size_t bytes = 0;
  check(solgemm_experts_scratch_size(&args, &bytes));
  return static_cast<int64_t>(bytes);
}

solgemm_dense dense_weights(const Operand& weight, const CurrentDevice& device) {
  const Sizes sizes = weight.sizes();
  const bool is_stack = sizes.size() == 3 && sizes[0] > 0;
  if (sizes.size() != 2 && !is_stack) {
    weight.refuse_shape("[out_features, in_features], or a stack of one or more of those");
  }
  // The library says why fp16 is not worth packing.
  if (weight.dtype() != aoti_torch_dtype_float16()) weight.require_bfloat16();
  solgemm_dense dense{};
  dense.struct_size = sizeof(dense);
  dense.backend = device.backend();
  dense.dtype = weight_dtype(weight);
  dense.rows = sizes[sizes.size() - 2];
  dense.columns = weight.columns();
  dense.data = const_cast<void*>(weight.data());
  dense.stride = is_stack ? stacked_row_stride(weight) : weight_stride(weight);
  dense.stream = device.stream();
  dense.experts = is_stack ? sizes[0] : 0;
  dense.expert_stride = is_stack ? weight.strides()[0] : 0;
  return dense;
}

int64_t packed_size(const Tensor& tensor) {
  const Operand weight("weight", tensor);
  const CurrentDevice device(weight);
  const solgemm_dense dense = dense_weights(weight, device);
  size_t bytes = 0;
  check(solgemm_packed_size(&dense, &bytes));
  return static_cast<int64_t>(bytes);
}

// With `experts`, the buffer holds a stack of so many, and the weight is one of them.
template <typename Convert>
void convert(const Operand& weight, const Operand& buffer, int64_t experts, Convert&& function) {
  buffer.require_device_of(weight);
  const CurrentDevice device(weight);
  const solgemm_dense dense = dense_weights(weight, device);
  solgemm_packed packed = packed_weights(buffer, weight.sizes());
  if (experts > 0) packed.experts = experts;
  try {
    function(dense, packed);
  } catch (const internal::Failure& failure) {
    raise(failure.status(), failure.what());
  }
}

int64_t spill_size(const Tensor& weight, const Tensor& buffer, int64_t expert, int64_t experts) {
  size_t bytes = 0;
  convert({"weight", weight}, {"buffer", buffer}, experts,
          [&](const auto& dense, const auto& packed) {
            bytes = experts > 0 ? internal::packed::expert_spill_size(dense, packed, expert)
                                : internal::packed::spill_size(dense, packed.bytes);
          });
  return static_cast<int64_t>(bytes);
}

void pack_into(const Tensor& tensor, const Tensor& buffer, const OptionalTensor& spill_tensor,
               int64_t expert, int64_t experts) {
  const Operand weight("weight", tensor);
  std::span<std::byte> bytes;
  if (spill_tensor) {
    const Operand spill("spill", *spill_tensor);
    spill.require_device_of(weight);
    bytes = {static_cast<std::byte*>(spill.mutable_data()), byte_count(spill)};
  }
  convert(weight, {"buffer", buffer}, experts, [&](const auto& dense, auto& packed) {
    experts > 0 ? internal::packed::pack_expert(dense, packed, expert, bytes)
                : internal::packed::pack(dense, packed, bytes);
  });
}

void unpack_into(const Tensor& buffer, const Tensor& weight, int64_t expert, int64_t experts) {
  convert({"weight", weight}, {"buffer", buffer}, experts,
          [&](const auto& dense, const auto& packed) {
            experts > 0 ? internal::packed::unpack_expert(packed, expert, dense)
                        : internal::packed::unpack(packed, dense);
          });
}

void use_portable(int64_t gpu, bool wanted) { uses_portable.at(gpu) = wanted; }

std::string version() { return solgemm_version(); }

void bind_kernels(auto& library) {
  library.impl("_gemm", TORCH_BOX(&gemm));
  library.impl("_gemm_keeping", TORCH_BOX(&gemm_keeping));
  library.impl("_experts_into", TORCH_BOX(&experts_into));
  library.impl("_top_k_into", TORCH_BOX(&top_k_into));
  library.impl("_kernel_name", TORCH_BOX(&kernel_name));
  library.impl("_packed_size", TORCH_BOX(&packed_size));
  library.impl("_spill_size", TORCH_BOX(&spill_size));
  library.impl("_pack_into", TORCH_BOX(&pack_into));
  library.impl("_unpack_into", TORCH_BOX(&unpack_into));
}

}  // namespace

STABLE_TORCH_LIBRARY(solgemm, library) {
  library.def(
      "_gemm(Tensor x, Tensor weight, Tensor(a!) out, Tensor? bias_or_up_weight, int options, "
      "int packed_rows=-1, int packed_columns=-1) -> int");
  library.def(
      "_gemm_keeping(Tensor x, Tensor weight, Tensor(a!) out, Tensor? up_weight, int options, "
      "Tensor(b!) gate, Tensor(c!) up, int packed_rows=-1, int packed_columns=-1) -> int");
  library.def(
      "_experts_into(Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights, "
      "Tensor(a!) out, Tensor(b!) scratch, int activation, int sm_limit, int[] gate_up_shape, "
      "int[] down_shape, Tensor(c!)? preactivations) -> int");
  library.def("_experts_scratch_size(int[] ids_shape, int[] down_shape) -> int");
  library.def(
      "_top_k_into(Tensor logits, Tensor(a!) ids, Tensor(b!) weights, bool renormalize, Tensor? "
      "is_padding) -> ()");
  library.def("_kernel_name(Tensor weight, int packed_rows=-1, int packed_columns=-1) -> str");
  library.def("_packed_size(Tensor weight) -> int");
  library.def("_spill_size(Tensor weight, Tensor buffer, int expert=0, int experts=0) -> int");
  library.def(
      "_pack_into(Tensor weight, Tensor(a!) buffer, Tensor(b!)? spill=None, int expert=0, int "
      "experts=0) -> ()");
  library.def("_unpack_into(Tensor buffer, Tensor(a!) weight, int expert=0, int experts=0) -> ()");
  library.def("_use_portable(int gpu, bool wanted=True) -> ()");
  library.def("_version() -> str");
}

STABLE_TORCH_LIBRARY_IMPL(solgemm, CPU, library) { bind_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(solgemm, CUDA, library) { bind_kernels(library); }

// Only so that the error names the argument with such a layout.
STABLE_TORCH_LIBRARY_IMPL(solgemm, SparseCPU, library) { bind_kernels(library); }
STABLE_TORCH_LIBRARY_IMPL(solgemm, SparseCUDA, library) { bind_kernels(library); }
STABLE_TORCH_LIBRARY_IMPL(solgemm, SparseCsrCPU, library) { bind_kernels(library); }
STABLE_TORCH_LIBRARY_IMPL(solgemm, SparseCsrCUDA, library) { bind_kernels(library); }
STABLE_TORCH_LIBRARY_IMPL(solgemm, MkldnnCPU, library) { bind_kernels(library); }

STABLE_TORCH_LIBRARY_IMPL(solgemm, CompositeExplicitAutograd, library) {
  library.impl("_experts_scratch_size", TORCH_BOX(&experts_scratch_size));
  library.impl("_use_portable", TORCH_BOX(&use_portable));
  library.impl("_version", TORCH_BOX(&version));
}

}  // namespace solgemm::binding
