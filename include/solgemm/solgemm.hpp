// solgemm for C++17 and later: typed views and exceptions over the C API.
#ifndef SOLGEMM_SOLGEMM_HPP_
#define SOLGEMM_SOLGEMM_HPP_

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "solgemm/solgemm.h"

namespace solgemm {

class Error : public std::runtime_error {
 public:
  Error(solgemm_status status, const char* cause) : std::runtime_error(cause), status_(status) {}

  [[nodiscard]] solgemm_status status() const { return status_; }

 private:
  solgemm_status status_;
};

// A row-major matrix that someone else owns. The stride counts elements.
template <typename Void>
struct MatrixView {
  Void* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = columns;
};
using Input = MatrixView<const void>;
using Output = MatrixView<void>;

// A matrix for each expert.
template <typename Void>
struct StackView {
  StackView(int64_t count, const MatrixView<Void>& matrix)
      : StackView(count, matrix, matrix.rows * matrix.stride) {}
  StackView(int64_t count, const MatrixView<Void>& matrix, int64_t step)
      : experts(count), first(matrix), expert_stride(step) {}

  int64_t experts;
  MatrixView<Void> first;
  int64_t expert_stride;
};
using InputStack = StackView<const void>;
using OutputStack = StackView<void>;

struct Options {
  solgemm_backend backend = SOLGEMM_CUDA;
  solgemm_dtype dtype = SOLGEMM_F16;
  const void* bias = nullptr;
  void* stream = nullptr;
  uint32_t flags = 0;  // as in solgemm_args
  solgemm_output output = SOLGEMM_OUTPUT_AS_INPUT;
  int64_t sm_limit = 0;  // as in solgemm_args
};

enum class Gelu : uint8_t { kExact, kTanh };

namespace detail {

inline void check(solgemm_status status) {
  if (status != SOLGEMM_OK) throw Error(status, solgemm_last_error());
}

inline void expect_shape(const char* name, const Input& matrix, int64_t rows, int64_t columns) {
  if (matrix.rows == rows && matrix.columns == columns) return;
  const std::string cause = std::string(name) + " is " + std::to_string(matrix.rows) + " x " +
                            std::to_string(matrix.columns) + ", expected " + std::to_string(rows) +
                            " x " + std::to_string(columns);
  throw Error(SOLGEMM_INVALID_ARGUMENT, cause.c_str());
}

inline solgemm_args make_args(const Input& a, const Output& c, const Options& options,
                              solgemm_epilogue epilogue) {
  expect_shape("a", a, c.rows, a.columns);
  solgemm_args args{};
  args.struct_size = sizeof args;
  args.backend = options.backend;
  args.dtype = options.dtype;
  args.m = c.rows;
  args.n = c.columns;
  args.k = a.columns;
  args.a = a.data;
  args.lda = a.stride;
  args.c = c.data;
  args.ldc = c.stride;
  args.stream = options.stream;
  args.bias = options.bias;
  args.flags = options.flags;
  args.output = options.output;
  args.sm_limit = options.sm_limit;
  args.epilogue = epilogue;
  return args;
}

// `b_up` is null if `b` is the only weight.
inline void multiply(const Input& a, const Input& b, const Input* b_up, const Output& c,
                     const Options& options, solgemm_epilogue epilogue) {
  const uint64_t halves = epilogue != SOLGEMM_LINEAR && b_up == nullptr ? 2 : 1;
  expect_shape("b", b, static_cast<int64_t>(halves * c.columns), a.columns);
  solgemm_args args = make_args(a, c, options, epilogue);
  args.b = b.data;
  args.ldb = b.stride;
  if (b_up != nullptr) {
    expect_shape("b_up", *b_up, c.columns, a.columns);
    if (b_up->data == nullptr && b_up->rows != 0 && b_up->columns != 0) {
      throw Error(SOLGEMM_INVALID_ARGUMENT, "b_up is null");  // to the C API, null means one weight
    }
    args.b_up = b_up->data;
    args.ldb_up = b_up->stride;
  }
  check(solgemm_gemm(&args));
}

inline void multiply(const Input& a, const solgemm_packed& b, const solgemm_packed* b_up,
                     const Output& c, const Options& options, solgemm_epilogue epilogue) {
  solgemm_args args = make_args(a, c, options, epilogue);
  args.b_packed = &b;
  args.b_up_packed = b_up;
  check(solgemm_gemm(&args));
}

inline solgemm_epilogue epilogue_of(Gelu gelu) {
  return gelu == Gelu::kTanh ? SOLGEMM_GEGLU_TANH : SOLGEMM_GEGLU;
}

template <typename Void>
solgemm_dense make_dense(const MatrixView<Void>& weights, const Options& options) {
  solgemm_dense dense{};
  dense.struct_size = sizeof dense;
  dense.backend = options.backend;
  dense.dtype = options.dtype;
  dense.rows = weights.rows;
  dense.columns = weights.columns;
  dense.data = const_cast<void*>(weights.data);
  dense.stride = weights.stride;
  dense.stream = options.stream;
  return dense;
}

template <typename Void>
solgemm_dense make_dense(const StackView<Void>& stack, const Options& options) {
  if (stack.experts == 0) throw Error(SOLGEMM_INVALID_ARGUMENT, "the stack has no experts");
  solgemm_dense dense = make_dense(stack.first, options);
  dense.experts = stack.experts;
  dense.expert_stride = stack.expert_stride;
  return dense;
}

inline size_t packed_size(const solgemm_dense& dense) {
  size_t bytes = 0;
  check(solgemm_packed_size(&dense, &bytes));
  return bytes;
}

inline solgemm_packed pack(const solgemm_dense& dense, void* buffer, size_t bytes) {
  solgemm_packed packed{};
  packed.struct_size = sizeof packed;
  packed.data = buffer;
  packed.bytes = bytes;
  check(solgemm_pack(&dense, &packed));
  return packed;
}

// Deduced, so that a braced list still means an Input.
template <typename Weight>
using IfPacked = std::enable_if_t<std::is_same_v<Weight, solgemm_packed>>;

}  // namespace detail

// Every function throws an Error if the call is refused.
inline void gemm(const solgemm_args& args) { detail::check(solgemm_gemm(&args)); }

inline std::string plan_name(const solgemm_args& args) {
  std::string name(255, '\0');
  detail::check(solgemm_plan_name(&args, name.data(), name.size()));
  name.resize(name.find('\0'));
  return name;
}

// c = a * b^T + bias
inline void linear(const Input& a, const Input& b, const Output& c, const Options& options = {}) {
  detail::multiply(a, b, nullptr, c, options, SOLGEMM_LINEAR);
}

// c = silu(gate) * up, from one weight whose first half is the gate.
inline void swiglu(const Input& a, const Input& b, const Output& c, const Options& options = {}) {
  detail::multiply(a, b, nullptr, c, options, SOLGEMM_SWIGLU);
}

// The same from two weights.
inline void swiglu(const Input& a, const Input& b, const Input& b_up, const Output& c,
                   const Options& options = {}) {
  detail::multiply(a, b, &b_up, c, options, SOLGEMM_SWIGLU);
}

// c = gelu(gate) * up, as swiglu.
inline void geglu(const Input& a, const Input& b, const Output& c, Gelu gelu,
                  const Options& options = {}) {
  detail::multiply(a, b, nullptr, c, options, detail::epilogue_of(gelu));
}

inline void geglu(const Input& a, const Input& b, const Input& b_up, const Output& c, Gelu gelu,
                  const Options& options = {}) {
  detail::multiply(a, b, &b_up, c, options, detail::epilogue_of(gelu));
}

// Packing reads the options' backend, dtype and stream.

inline size_t packed_size(const Input& weights, const Options& options) {
  return detail::packed_size(detail::make_dense(weights, options));
}

// The result points into `buffer`, which stays the caller's.
inline solgemm_packed pack(const Input& weights, void* buffer, size_t bytes,
                           const Options& options) {
  return detail::pack(detail::make_dense(weights, options), buffer, bytes);
}

inline void unpack(const solgemm_packed& packed, const Output& weights, const Options& options) {
  const solgemm_dense dense = detail::make_dense(weights, options);
  detail::check(solgemm_unpack(&packed, &dense));
}

// The same for a stack, and for one of its experts alone.

inline size_t packed_stack_size(const InputStack& stack, const Options& options) {
  return detail::packed_size(detail::make_dense(stack, options));
}

inline solgemm_packed pack_stack(const InputStack& stack, void* buffer, size_t bytes,
                                 const Options& options) {
  return detail::pack(detail::make_dense(stack, options), buffer, bytes);
}

inline void unpack_stack(const solgemm_packed& packed, const OutputStack& stack,
                         const Options& options) {
  const solgemm_dense dense = detail::make_dense(stack, options);
  detail::check(solgemm_unpack(&packed, &dense));
}

inline void pack_expert(const Input& weights, const solgemm_packed& packed, int64_t expert,
                        const Options& options) {
  const solgemm_dense dense = detail::make_dense(weights, options);
  detail::check(solgemm_pack_expert(&dense, &packed, expert));
}

inline void unpack_expert(const solgemm_packed& packed, int64_t expert, const Output& weights,
                          const Options& options) {
  const solgemm_dense dense = detail::make_dense(weights, options);
  detail::check(solgemm_unpack_expert(&packed, expert, &dense));
}

// The products again, on packed weights.

template <typename Packed, typename = detail::IfPacked<Packed>>
void linear(const Input& a, const Packed& b, const Output& c, const Options& options) {
  detail::multiply(a, b, nullptr, c, options, SOLGEMM_LINEAR);
}

template <typename Packed, typename = detail::IfPacked<Packed>>
void swiglu(const Input& a, const Packed& b, const Output& c, const Options& options) {
  detail::multiply(a, b, nullptr, c, options, SOLGEMM_SWIGLU);
}

template <typename Packed, typename = detail::IfPacked<Packed>>
void swiglu(const Input& a, const Packed& b, const Packed& b_up, const Output& c,
            const Options& options) {
  detail::multiply(a, b, &b_up, c, options, SOLGEMM_SWIGLU);
}

template <typename Packed, typename = detail::IfPacked<Packed>>
void geglu(const Input& a, const Packed& b, const Output& c, Gelu gelu, const Options& options) {
  detail::multiply(a, b, nullptr, c, options, detail::epilogue_of(gelu));
}

template <typename Packed, typename = detail::IfPacked<Packed>>
void geglu(const Input& a, const Packed& b, const Packed& b_up, const Output& c, Gelu gelu,
           const Options& options) {
  detail::multiply(a, b, &b_up, c, options, detail::epilogue_of(gelu));
}

// Mixture-of-experts layers.

// An InputStack, or a packed stack that outlives this.
class Experts {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a call takes either as it is
  Experts(const InputStack& stack) : shape_(stack) {}
  Experts(const solgemm_packed& stack)
      : shape_(stack.experts, {nullptr, stack.rows, stack.columns}), packed_(&stack) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const InputStack& shape() const { return shape_; }
  [[nodiscard]] solgemm_expert_matrices matrices() const {
    return {shape_.first.data, shape_.first.stride, shape_.expert_stride, packed_};
  }

 private:
  InputStack shape_;
  const solgemm_packed* packed_ = nullptr;
};

// Contiguous [tokens, top_k] ids and weights. solgemm_experts_args takes any strides.
struct Routing {
  int64_t top_k = 0;
  const void* ids = nullptr;
  const void* weights = nullptr;
  solgemm_id_type id_type = SOLGEMM_IDS_I32;
  solgemm_weight_type weight_type = SOLGEMM_WEIGHTS_F32;
};

struct Scratch {
  void* data = nullptr;
  size_t bytes = 0;
};

namespace detail {

inline solgemm_experts_args experts_of_size(int64_t tokens, int64_t top_k, const InputStack& down) {
  solgemm_experts_args args{};
  args.struct_size = sizeof args;
  args.tokens = tokens;
  args.top_k = top_k;
  args.experts = down.experts;
  args.hidden = down.first.rows;
  args.intermediate = down.first.columns;
  return args;
}

}  // namespace detail

inline size_t experts_scratch_size(const solgemm_experts_args& args) {
  size_t bytes = 0;
  detail::check(solgemm_experts_scratch_size(&args, &bytes));
  return bytes;
}

inline size_t experts_scratch_size(int64_t tokens, int64_t top_k, const Experts& down) {
  return experts_scratch_size(detail::experts_of_size(tokens, top_k, down.shape()));
}

inline void experts(const solgemm_experts_args& args) { detail::check(solgemm_experts(&args)); }

// Reads the options' backend, dtype, stream and sm_limit.
inline void experts(const Input& x, const Experts& gate_up, const Experts& down,
                    const Routing& routing, solgemm_activation activation, const Output& y,
                    const Scratch& scratch, const Options& options = {}) {
  if (options.bias != nullptr || options.output != SOLGEMM_OUTPUT_AS_INPUT) {
    throw Error(SOLGEMM_INVALID_ARGUMENT, "experts take no bias, and give x's type");
  }
  solgemm_experts_args args = detail::experts_of_size(y.rows, routing.top_k, down.shape());
  const uint64_t halves = activation == SOLGEMM_RELU2 ? 1 : 2;
  detail::expect_shape("x", x, y.rows, args.hidden);
  detail::expect_shape("y", {y.data, y.rows, y.columns}, y.rows, args.hidden);
  detail::expect_shape("gate_up", gate_up.shape().first,
                       static_cast<int64_t>(halves * args.intermediate), args.hidden);
  if (gate_up.shape().experts != args.experts) {
    throw Error(SOLGEMM_INVALID_ARGUMENT, "gate_up and down have different numbers of experts");
  }
  args.backend = options.backend;
  args.dtype = options.dtype;
  args.x = x.data;
  args.ldx = x.stride;
  args.y = y.data;
  args.ldy = y.stride;
  args.gate_up = gate_up.matrices();
  args.down = down.matrices();
  args.ids = {routing.ids, routing.top_k, 1};
  args.weights = {routing.weights, routing.top_k, 1};
  args.id_type = routing.id_type;
  args.weight_type = routing.weight_type;
  args.activation = activation;
  args.scratch = scratch.data;
  args.scratch_bytes = scratch.bytes;
  args.stream = options.stream;
  args.sm_limit = options.sm_limit;
  experts(args);
}

}  // namespace solgemm

#endif  // SOLGEMM_SOLGEMM_HPP_
