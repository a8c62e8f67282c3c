#include "packing.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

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

void check_spill(std::span<std::byte> spill, size_t bytes, const solgemm_packed& buffer,
                 const solgemm_dense& weights, const Operand& operand) {
  if (spill.size() < bytes) {
    refuse("spill has " + std::to_string(spill.size()) + " bytes, and these weights need " +
           std::to_string(bytes));
  }
  solgemm_packed as_buffer{};
  as_buffer.data = spill.data();
  as_buffer.bytes = bytes;
  const Operand memory = checked_buffer("spill", as_buffer);
  if (overlap(memory, operand)) refuse("spill overlaps weights");
  if (overlap(memory, checked_buffer("packed", buffer))) refuse("spill overlaps packed");
  if (weights.backend == SOLGEMM_CUDA) check_on_gpu("spill", spill.data());
}

// All that packing must know of the weights before it writes.
class Survey {
 public:
  explicit Survey(const solgemm_dense& weights)
      : layout_(dense_of(weights).layout()), groups_(layout_.groups) {
    if (layout_.groups * layout_.boxes > 0) packer_for(weights).survey(dense_of(weights), groups_);
    for (const GroupSurvey& group : groups_) {
      exceptions_ += static_cast<int64_t>(group.exceptions);
      pooled_vectors_ += static_cast<int64_t>(group.pooled_vectors);
    }
    if (pooled_vectors_ > kMostPooledVectors) {
      refuse("weights' exceptions take " + std::to_string(pool_bytes()) +
             " bytes, and a buffer holds under 32 GiB of them: keep it dense");
    }
  }

  [[nodiscard]] int64_t exceptions() const { return exceptions_; }
  [[nodiscard]] uint32_t pooled_vectors() const { return static_cast<uint32_t>(pooled_vectors_); }
  [[nodiscard]] size_t pool_bytes() const { return pooled_vectors_ * sizeof(MaskVector); }
  [[nodiscard]] size_t bytes() const { return layout_.bytes(pooled_vectors_); }

  // The bytes from the header on that Packer::encode expects to find.
  [[nodiscard]] std::vector<uint8_t> index(const SpillHeader& header) const {
    const int64_t stretches = std::min<int64_t>(layout_.stretches(), 1);
    std::vector<uint8_t> bytes(layout_.start(0, stretches) - layout_.header());
    const auto put = [&](int64_t offset, const auto& part) {
      std::memcpy(&bytes[offset - layout_.header()], &part, sizeof part);
    };
    put(layout_.header(), header);
    uint32_t start = 0;
    for (int64_t group = 0; group < layout_.groups * stretches; ++group) {
      put(layout_.bases() + (group * kUnitRows), groups_[group].bases);
      put(layout_.start(group, 0), start);
      start += groups_[group].pooled_vectors;
    }
    return bytes;
  }

 private:
  Layout layout_;
  std::vector<GroupSurvey> groups_;
  int64_t exceptions_ = 0;
  int64_t pooled_vectors_ = 0;
};

}  // namespace

size_t packed_size(const solgemm_dense& weights) {
  checked_operand(weights);
  return Survey(weights).bytes();
}

size_t spill_size(const solgemm_dense& weights, size_t buffer_bytes) {
  checked_operand(weights);
  const Survey survey(weights);
  return survey.bytes() <= buffer_bytes ? 0 : survey.pool_bytes();
}

void pack(const solgemm_dense& weights, solgemm_packed& target, std::span<std::byte> spill) {
  const Operand operand = checked_operand(weights);
  check_buffer(target, weights, operand);
  const Dense dense = dense_of(weights);
  const Layout layout = dense.layout();
  const Survey survey(weights);
  const bool spills = !spill.empty() && target.bytes < survey.bytes();
  solgemm_packed result = target;
  result.rows = weights.rows;
  result.columns = weights.columns;
  result.exceptions = survey.exceptions();
  result.backend = weights.backend;
  result.used_bytes = spills ? layout.pool() : survey.bytes();
  checked_matrix("packed", result, weights.rows, weights.columns, weights.backend);
  auto* buffer = static_cast<uint8_t*>(target.data);
  void* pool = buffer + layout.pool();
  SpillHeader header{};
  if (spills) {
    check_spill(spill, survey.pool_bytes(), target, weights, operand);
    pool = spill.data();
    header = {reinterpret_cast<uintptr_t>(pool), survey.pooled_vectors(), 0};
    header.seal = header.right_seal();
  }
  const Packer packer = packer_for(weights);
  const std::vector<uint8_t> index = survey.index(header);
  packer.write(dense, index, buffer + layout.header());
  packer.encode(dense, {buffer, layout, static_cast<MaskVector*>(pool), survey.pooled_vectors()});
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
