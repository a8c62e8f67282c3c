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
  return {sizeof(solgemm_dense), options.backend, options.dtype,
          weights.rows,          weights.columns, const_cast<void*>(weights.data),
          weights.stride,        options.stream};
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
  const solgemm_dense dense = detail::make_dense(weights, options);
  size_t bytes = 0;
  detail::check(solgemm_packed_size(&dense, &bytes));
  return bytes;
}

// The result points into `buffer`, which stays the caller's.
inline solgemm_packed pack(const Input& weights, void* buffer, size_t bytes,
                           const Options& options) {
  const solgemm_dense dense = detail::make_dense(weights, options);
  solgemm_packed packed{};
  packed.struct_size = sizeof packed;
  packed.data = buffer;
  packed.bytes = bytes;
  detail::check(solgemm_pack(&dense, &packed));
  return packed;
}

inline void unpack(const solgemm_packed& packed, const Output& weights, const Options& options) {
  const solgemm_dense dense = detail::make_dense(weights, options);
  detail::check(solgemm_unpack(&packed, &dense));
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

}  // namespace solgemm

#endif  // SOLGEMM_SOLGEMM_HPP_
