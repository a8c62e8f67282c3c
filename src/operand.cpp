#include "operand.h"

#include <algorithm>
#include <utility>

#include "error.h"
#include "integers.h"

namespace solgemm::internal {
namespace {

// More than any machine can address, and small enough that sums of offsets cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

// An operand, in bytes.
struct Region {
  int64_t first;
  int64_t rows;
  int64_t length;
  int64_t stride;

  explicit Region(const Operand& operand)
      : first(static_cast<int64_t>(operand.address())),
        rows(operand.rows),
        length(operand.columns * operand.element_bytes),
        stride(operand.stride * operand.element_bytes) {}

  [[nodiscard]] int64_t extent() const { return ((rows - 1) * stride) + length; }

  // Whether `bytes`, at `offset` from the region's first, meet one of its rows.
  [[nodiscard]] bool meets(int64_t offset, int64_t bytes) const {
    const int64_t first_row_ending_later = offset < length ? 0 : ((offset - length) / stride) + 1;
    return first_row_ending_later < rows && first_row_ending_later * stride < offset + bytes;
  }
};

bool is_addressable(int64_t rows, int64_t stride) {
  int64_t elements = 0;
  return !__builtin_mul_overflow(rows, stride, &elements) && elements <= kMaxElements;
}

std::string shape_text(int64_t experts, int64_t rows, int64_t columns) {
  return (experts == 0 ? "" : std::to_string(experts) + " x ") + std::to_string(rows) + " x " +
         std::to_string(columns);
}

const char* backend_name(int32_t backend) {
  if (backend == SOLGEMM_CUDA) return "SOLGEMM_CUDA";
  return backend == SOLGEMM_CPU ? "SOLGEMM_CPU" : "an unknown back end";
}

}  // namespace

void refuse(const std::string& cause) { throw Failure(SOLGEMM_INVALID_ARGUMENT, cause); }

void refuse(const char* name, int64_t value, const std::string& reason) {
  refuse(std::string(name) + " is " + std::to_string(value) + ", " + reason);
}

void check_backend(int32_t backend) {
  if (backend != SOLGEMM_CUDA && backend != SOLGEMM_CPU) {
    refuse("backend", backend, "not SOLGEMM_CUDA or SOLGEMM_CPU");
  }
}

void check_dtype(int32_t dtype) {
  if (dtype != SOLGEMM_F16 && dtype != SOLGEMM_BF16) {
    refuse("dtype", dtype, "not SOLGEMM_F16 or SOLGEMM_BF16");
  }
}

void check_size(const char* name, int64_t size) {
  if (size < 0) refuse(name, size, "which is negative");
  if (size > kMaxElements) refuse(name, size, "which is too large to address");
}

Operand checked(Operand operand) {
  check_size(operand.stride_name, operand.stride);
  if (operand.empty()) return operand;
  if (operand.data == nullptr) refuse(std::string(operand.name) + " is null");
  if (operand.address() % operand.element_bytes != 0) {
    refuse(std::string(operand.name) + " is not aligned to its " +
           std::to_string(operand.element_bytes) + "-byte elements");
  }
  if (operand.stride < operand.columns) {
    refuse(operand.stride_name, operand.stride,
           "shorter than a row of " + std::to_string(operand.columns));
  }
  if (!is_addressable(operand.rows, operand.stride) ||
      operand.address() > INT64_MAX - (16 * kMaxElements)) {
    refuse(std::string(operand.name) + " is too large to address: " + std::to_string(operand.rows) +
           " rows, with " + operand.stride_name + " " + std::to_string(operand.stride));
  }
  if (operand.rows == 1) operand.stride = round_up(operand.columns, kAlignedBytes / kElementBytes);
  return operand;
}

bool overlap(const Operand& first, const Operand& second) {
  if (first.empty() || second.empty()) return false;
  Region x(first);
  Region y(second);
  if (x.rows > y.rows) std::swap(x, y);
  const int64_t offset = x.first - y.first;
  if (offset >= y.extent() || -offset >= x.extent()) return false;
  if (x.stride == y.stride) {
    // Only the difference of two rows' numbers matters, so x's last row can stand for them all.
    y.rows += x.rows - 1;
    return y.meets(offset + ((x.rows - 1) * x.stride), x.length);
  }
  for (int64_t row = 0; row < x.rows; ++row) {
    if (y.meets(offset + (row * x.stride), x.length)) return true;
  }
  return false;
}

Operand checked_buffer(const char* name, const solgemm_packed& buffer) {
  if (buffer.data == nullptr) refuse(std::string(name) + "'s data is null");
  if (reinterpret_cast<uintptr_t>(buffer.data) % kAlignedBytes != 0) {
    refuse(std::string(name) + "'s data is not aligned to 16 bytes");
  }
  if (buffer.bytes > kMaxElements) {
    refuse(std::string(name) + " has " + std::to_string(buffer.bytes) +
           " bytes, which is too many to address");
  }
  const auto bytes = static_cast<int64_t>(buffer.bytes);
  return checked({name, "bytes", buffer.data, 1, bytes, bytes, 1});
}

Operand checked_experts(const Operand& first, int64_t experts, const char* stride_name,
                        int64_t expert_stride) {
  if (first.empty() || experts <= 1) return first;
  const int64_t extent = ((first.rows - 1) * first.stride) + first.columns;
  if (expert_stride < extent) {
    refuse(stride_name, expert_stride, "shorter than an expert of " + std::to_string(extent));
  }
  return checked({first.name, stride_name, first.data, experts, extent, expert_stride});
}

packed::Stack checked_stack(const char* name, const solgemm_packed& buffer, int64_t experts,
                            int64_t rows, int64_t columns, int32_t backend) {
  const auto shape = [&] { return shape_text(experts, rows, columns); };
  if (buffer.experts != experts || buffer.rows != rows || buffer.columns != columns) {
    refuse(std::string(name) + " is " + shape_text(buffer.experts, buffer.rows, buffer.columns) +
           ", expected " + shape());
  }
  if (buffer.backend != backend) {
    refuse(std::string(name) + " is on " + backend_name(buffer.backend) + ", expected " +
           backend_name(backend));
  }
  const packed::StackLayout layout{packed::Layout::of(rows, columns), experts};
  const packed::Layout& matrix = layout.matrix;
  if (!is_addressable(matrix.groups * packed::kUnitRows, matrix.boxes * packed::kUnitColumns) ||
      !is_addressable(experts, layout.expert_bytes())) {
    refuse(std::string(name) + " is too large to address: " + shape());
  }
  const int64_t bytes = checked_buffer(name, buffer).columns;
  const size_t needed = std::max<size_t>(layout.pool(), buffer.used_bytes);
  if (buffer.bytes < needed) {
    refuse(std::string(name) + " has " + std::to_string(bytes) + " bytes, and its " + shape() +
           " weights need " + std::to_string(needed));
  }
  const int64_t capacity = std::min<int64_t>((bytes - layout.pool()) / sizeof(packed::MaskVector),
                                             packed::kMostPooledVectors);
  return {static_cast<const uint8_t*>(buffer.data), layout, static_cast<uint32_t>(capacity)};
}

}  // namespace solgemm::internal
