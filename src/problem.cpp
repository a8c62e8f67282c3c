#include "problem.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "error.h"

namespace solgemm::internal {
namespace {

constexpr int64_t kAlignedElements = 8;
// More than any machine can address, and small enough that sums of offsets cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

struct Operand {
  const char* name;
  const char* stride_name;
  const void* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;

  [[nodiscard]] bool empty() const { return rows == 0 || columns == 0; }
  [[nodiscard]] uintptr_t address() const { return reinterpret_cast<uintptr_t>(data); }
  [[nodiscard]] int64_t first() const { return static_cast<int64_t>(address() / kElementBytes); }
  [[nodiscard]] int64_t extent() const { return (rows - 1) * stride + columns; }
};

[[noreturn]] void refuse(const std::string& cause) {
  throw Failure(SOLGEMM_INVALID_ARGUMENT, cause);
}

[[noreturn]] void refuse(const char* name, int64_t value, const std::string& reason) {
  refuse(std::string(name) + " is " + std::to_string(value) + ", " + reason);
}

void check_options(const solgemm_args& args) {
  if (args.backend != SOLGEMM_CUDA && args.backend != SOLGEMM_CPU) {
    refuse("backend", args.backend, "not SOLGEMM_CUDA or SOLGEMM_CPU");
  }
  if (args.dtype != SOLGEMM_F16 && args.dtype != SOLGEMM_BF16) {
    refuse("dtype", args.dtype, "not SOLGEMM_F16 or SOLGEMM_BF16");
  }
  if (args.epilogue != SOLGEMM_LINEAR && args.epilogue != SOLGEMM_SWIGLU) {
    refuse("epilogue", args.epilogue, "not SOLGEMM_LINEAR or SOLGEMM_SWIGLU");
  }
  if ((args.flags & ~uint32_t{SOLGEMM_CONSTANT_WEIGHTS}) != 0) {
    refuse("flags", args.flags, "which has an unknown bit");
  }
  if (args.b_up != nullptr && args.epilogue != SOLGEMM_SWIGLU) {
    refuse("b_up is set, but the epilogue is not SOLGEMM_SWIGLU");
  }
}

void check_size(const char* name, int64_t size) {
  if (size < 0) refuse(name, size, "which is negative");
  if (size > kMaxElements) refuse(name, size, "which is too large to address");
}

// Returns the operand with a stride that every kernel can use, if it has no second row to find.
Operand checked(Operand operand) {
  check_size(operand.stride_name, operand.stride);
  if (operand.empty()) return operand;
  if (operand.data == nullptr) refuse(std::string(operand.name) + " is null");
  if (operand.address() % kElementBytes != 0) {
    refuse(std::string(operand.name) + " is not aligned to its 2-byte elements");
  }
  if (operand.stride < operand.columns) {
    refuse(operand.stride_name, operand.stride,
           "shorter than a row of " + std::to_string(operand.columns));
  }
  int64_t elements = 0;
  if (__builtin_mul_overflow(operand.rows, operand.stride, &elements) || elements > kMaxElements ||
      operand.first() > INT64_MAX - 4 * kMaxElements) {
    refuse(std::string(operand.name) + " is too large to address: " + std::to_string(operand.rows) +
           " rows, with " + operand.stride_name + " " + std::to_string(operand.stride));
  }
  if (operand.rows == 1) {
    operand.stride = (operand.columns + kAlignedElements - 1) / kAlignedElements * kAlignedElements;
  }
  return operand;
}

// Whether `length` elements, `offset` on from the matrix's first, meet one of its rows.
bool meets_a_row(const Operand& matrix, int64_t offset, int64_t length) {
  const int64_t first_row_ending_later =
      offset < matrix.columns ? 0 : (offset - matrix.columns) / matrix.stride + 1;
  return first_row_ending_later < matrix.rows &&
         first_row_ending_later * matrix.stride < offset + length;
}

// Exact, because blocks of columns of one buffer interleave without sharing an element.
bool overlap(Operand x, Operand y) {
  if (x.empty() || y.empty()) return false;
  if (x.rows > y.rows) std::swap(x, y);
  const int64_t offset = x.first() - y.first();
  if (offset >= y.extent() || -offset >= x.extent()) return false;
  if (x.stride == y.stride) {
    // Only the difference of two rows' numbers matters, so x's last row can stand for them all.
    y.rows += x.rows - 1;
    return meets_a_row(y, offset + (x.rows - 1) * x.stride, x.columns);
  }
  for (int64_t row = 0; row < x.rows; ++row) {
    if (meets_a_row(y, offset + row * x.stride, x.columns)) return true;
  }
  return false;
}

bool aligned(const InputMatrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % (kAlignedElements * kElementBytes) == 0 &&
         matrix.stride % kAlignedElements == 0;
}

}  // namespace

Problem checked_problem(const solgemm_args& args) {
  check_options(args);
  check_size("m", args.m);
  check_size("n", args.n);
  check_size("k", args.k);

  const bool swiglu = args.epilogue == SOLGEMM_SWIGLU;
  const bool two_weights = args.b_up != nullptr;
  const int64_t weight_rows = swiglu ? 2 * args.n : args.n;
  const int64_t up_rows = two_weights ? args.n : 0;
  const int64_t bias_rows = args.bias == nullptr ? 0 : 1;
  const Operand a = checked({"a", "lda", args.a, args.m, args.k, args.lda});
  const Operand b = checked({"b", "ldb", args.b, weight_rows - up_rows, args.k, args.ldb});
  const Operand up = checked({"b_up", "ldb_up", args.b_up, up_rows, args.k, args.ldb_up});
  const Operand bias = checked({"bias", "n", args.bias, bias_rows, weight_rows, weight_rows});
  const Operand c = checked({"c", "ldc", args.c, args.m, args.n, args.ldc});
  for (const Operand* input : {&a, &b, &up, &bias}) {
    if (overlap(c, *input)) refuse(std::string("c overlaps ") + input->name);
  }

  Problem problem;
  problem.output = args.c;
  problem.output_stride = c.stride;
  problem.stream = args.stream;
  problem.constant_weights = (args.flags & SOLGEMM_CONSTANT_WEIGHTS) != 0;
  if (!a.empty()) problem.tokens = {.data = a.data, .stride = a.stride};
  if (!b.empty()) problem.weights = {.data = b.data, .stride = b.stride};
  if (!up.empty()) {
    problem.up_weights = {.data = up.data, .stride = up.stride};
  } else if (swiglu && !b.empty()) {
    problem.up_weights = {.data = static_cast<const uint16_t*>(b.data) + args.n * b.stride,
                          .stride = b.stride};
  }
  problem.shape = {
      .m = args.m,
      .n = args.n,
      .k = args.k,
      .dtype = static_cast<solgemm_dtype>(args.dtype),
      .epilogue = {.gate = static_cast<solgemm_epilogue>(args.epilogue), .bias = args.bias},
      .inputs_aligned =
          aligned(problem.tokens) && aligned(problem.weights) && aligned(problem.up_weights)};
  return problem;
}

}  // namespace solgemm::internal
