#include "packing.h"

#include <algorithm>
#include <string>
#include <utility>

#include "cuda_backend.h"
#include "formats/packed/packer.h"
#include "operand.h"

namespace solgemm::internal::packed {
namespace {

Operand checked_operand(const solgemm_dense& weights) {
  check_backend(weights.backend);
  if (weights.dtype == SOLGEMM_F16) {
    refuse(
        "dtype is SOLGEMM_F16, and only bf16 can be packed: a trained fp16 weight holds over 13 "
        "bits, so 12 would save nothing");
  }
  if (weights.dtype != SOLGEMM_BF16) refuse("dtype", weights.dtype, "not SOLGEMM_BF16");
  check_size("rows", weights.rows);
  check_size("columns", weights.columns);
  const Operand operand =
      checked({"weights", "stride", weights.data, weights.rows, weights.columns, weights.stride});
  if (weights.backend == SOLGEMM_CUDA && !operand.empty()) check_on_gpu("weights", weights.data);
  return operand;
}

Dense dense_of(const solgemm_dense& weights) {
  return {static_cast<uint16_t*>(weights.data), weights.rows, weights.columns, weights.stride,
          weights.stream};
}

Packer packer_for(const solgemm_dense& weights) {
  return weights.backend == SOLGEMM_CPU ? cpu_packer() : gpu_packer();
}

void check_buffer(const solgemm_packed& buffer, const solgemm_dense& weights,
                  const Operand& operand) {
  if (overlap(checked_buffer("packed", buffer), operand)) refuse("packed overlaps weights");
  if (weights.backend == SOLGEMM_CUDA) check_on_gpu("packed", buffer.data);
}

void check_spill(std::span<uint32_t> spill, uint32_t exceptions, const solgemm_packed& buffer,
                 const solgemm_dense& weights, const Operand& operand) {
  if (spill.size() < exceptions) {
    refuse("spill has " + std::to_string(spill.size_bytes()) + " bytes, and these weights need " +
           std::to_string(exceptions * sizeof(uint32_t)));
  }
  const Operand memory =
      checked({"spill", "size", spill.data(), 1, exceptions, exceptions, sizeof(uint32_t)});
  if (overlap(memory, operand)) refuse("spill overlaps weights");
  if (overlap(memory, checked_buffer("packed", buffer))) refuse("spill overlaps packed");
  if (weights.backend == SOLGEMM_CUDA) check_on_gpu("spill", spill.data());
}

Index index_of(const solgemm_dense& weights) {
  const Dense dense = dense_of(weights);
  Index index(dense.layout());
  if (dense.layout().lists() > 0) packer_for(weights).survey(dense, index);
  int64_t exceptions = 0;
  for (uint32_t& start : index.starts()) exceptions += std::exchange(start, exceptions);
  if (exceptions > kMostExceptions) {
    refuse("weights has " + std::to_string(exceptions) + " exceptions, and a buffer holds " +
           std::to_string(kMostExceptions) + ": keep it dense");
  }
  return index;
}

}  // namespace

size_t packed_size(const solgemm_dense& weights) {
  checked_operand(weights);
  return dense_of(weights).layout().bytes(index_of(weights).starts().back());
}

size_t spill_size(const solgemm_dense& weights, size_t buffer_bytes) {
  const size_t bytes = packed_size(weights);
  return bytes <= buffer_bytes ? 0 : bytes - dense_of(weights).layout().exceptions();
}

void pack(const solgemm_dense& weights, solgemm_packed& target, std::span<uint32_t> spill) {
  const Operand operand = checked_operand(weights);
  check_buffer(target, weights, operand);
  const Dense dense = dense_of(weights);
  Index index = index_of(weights);
  const uint32_t count = index.starts().back();
  const bool spills = !spill.empty() && std::cmp_less(target.bytes, dense.layout().bytes(count));
  const solgemm_packed result{.struct_size = target.struct_size,
                              .data = target.data,
                              .bytes = target.bytes,
                              .rows = weights.rows,
                              .columns = weights.columns,
                              .exceptions = spills ? 0 : count,
                              .backend = weights.backend};
  checked_matrix("packed", result, weights.rows, weights.columns, weights.backend);
  auto* buffer = static_cast<uint8_t*>(target.data);
  auto* exceptions = reinterpret_cast<uint32_t*>(buffer + dense.layout().exceptions());
  if (spills) {
    check_spill(spill, count, target, weights, operand);
    exceptions = spill.data();
    SpillHeader header{reinterpret_cast<uintptr_t>(exceptions), count, 0};
    header.seal = header.right_seal();
    index.set_header(header);
  }
  packer_for(weights).encode(dense, index, buffer, exceptions);
  target = result;
}

void unpack(const solgemm_packed& source, const solgemm_dense& weights) {
  const Operand operand = checked_operand(weights);
  const Matrix matrix =
      checked_matrix("packed", source, weights.rows, weights.columns, weights.backend);
  check_buffer(source, weights, operand);
  if (!operand.empty()) packer_for(weights).decode(matrix, dense_of(weights));
}

}  // namespace solgemm::internal::packed
