// solgemm for C++17 and later: typed views and exceptions over the C API.
#ifndef SOLGEMM_SOLGEMM_HPP_
#define SOLGEMM_SOLGEMM_HPP_

#include <cstdint>
#include <stdexcept>
#include <string>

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
};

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

inline solgemm_args make_args(const Input& a, const Input& b, const Output& c,
                              const Options& options, solgemm_epilogue epilogue) {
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
  args.b = b.data;
  args.ldb = b.stride;
  args.c = c.data;
  args.ldc = c.stride;
  args.stream = options.stream;
  args.bias = options.bias;
  args.flags = options.flags;
  args.epilogue = epilogue;
  return args;
}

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
  detail::expect_shape("b", b, c.columns, a.columns);
  gemm(detail::make_args(a, b, c, options, SOLGEMM_LINEAR));
}

// c = silu(gate) * up, from one weight whose first half is the gate.
inline void swiglu(const Input& a, const Input& b, const Output& c, const Options& options = {}) {
  detail::expect_shape("b", b, static_cast<int64_t>(2 * static_cast<uint64_t>(c.columns)),
                       a.columns);
  gemm(detail::make_args(a, b, c, options, SOLGEMM_SWIGLU));
}

// The same from two weights.
inline void swiglu(const Input& a, const Input& b, const Input& b_up, const Output& c,
                   const Options& options = {}) {
  detail::expect_shape("b", b, c.columns, a.columns);
  detail::expect_shape("b_up", b_up, c.columns, a.columns);
  if (b_up.data == nullptr && b_up.rows != 0 && b_up.columns != 0) {
    throw Error(SOLGEMM_INVALID_ARGUMENT, "b_up is null");  // to the C API, null means one weight
  }
  solgemm_args args = detail::make_args(a, b, c, options, SOLGEMM_SWIGLU);
  args.b_up = b_up.data;
  args.ldb_up = b_up.stride;
  gemm(args);
}

}  // namespace solgemm

#endif  // SOLGEMM_SOLGEMM_HPP_
