// Checks of the API's arguments. Each throws a Failure that names the argument at fault.
#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "formats/packed/stack.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {

inline constexpr int64_t kElementBytes = 2;
inline constexpr int64_t kAlignedBytes = 16;

// The largest power of two, up to `most`, on whose multiples all rows of 16-bit elements start.
inline int row_alignment(const void* data, int64_t stride, int most) {
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(data) | (stride * kElementBytes) | most);
}

inline bool rows_aligned(const void* data, int64_t stride) {
  return row_alignment(data, stride, kAlignedBytes) == kAlignedBytes;
}

// A matrix as the caller gave it.
struct Operand {
  const char* name;
  const char* stride_name;
  const void* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
  int64_t element_bytes = kElementBytes;

  [[nodiscard]] bool empty() const { return rows == 0 || columns == 0; }
  [[nodiscard]] uintptr_t address() const { return reinterpret_cast<uintptr_t>(data); }
};

[[noreturn]] void refuse(const std::string& cause);
[[noreturn]] void refuse(const char* name, int64_t value, const std::string& reason);

void check_backend(int32_t backend);
void check_dtype(int32_t dtype);
void check_size(const char* name, int64_t size);

// Returns the operand with a stride that every kernel can use, if it has no second row to find.
Operand checked(Operand operand);

// Of checked operands. Exact, because blocks of columns of one buffer may interleave.
bool overlap(const Operand& first, const Operand& second);

// A packed buffer's memory, whatever it holds.
Operand checked_buffer(const char* name, const solgemm_packed& buffer);

// All that the experts' matrices span, of which `first` is the first. Each has been checked.
Operand checked_experts(const Operand& first, int64_t experts, const char* stride_name,
                        int64_t expert_stride);

// A packed buffer that must hold so many experts' matrices of this shape, on this back end. With 0
// experts it must hold a lone matrix.
packed::Stack checked_stack(const char* name, const solgemm_packed& buffer, int64_t experts,
                            int64_t rows, int64_t columns, int32_t backend);

inline packed::Matrix checked_matrix(const char* name, const solgemm_packed& buffer, int64_t rows,
                                     int64_t columns, int32_t backend) {
  return checked_stack(name, buffer, 0, rows, columns, backend).matrix();
}

}  // namespace solgemm::internal
