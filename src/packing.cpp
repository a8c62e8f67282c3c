#include "packing.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "cuda_backend.h"
#include "operand.h"
#include "packing_survey.h"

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
  check_size("experts", weights.experts);
  const Operand operand = checked_experts(
      checked({"weights", "stride", weights.data, weights.rows, weights.columns, weights.stride}),
      weights.experts, "expert_stride", weights.expert_stride);
  if (weights.backend == SOLGEMM_CUDA && !operand.empty()) check_on_gpu("weights", weights.data);
  return operand;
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

// Of a stack, and the matrix that one of its experts is to be.
Stack checked_expert(const solgemm_packed& stack, int64_t expert, const solgemm_dense& weights) {
  const Operand operand = checked_operand(weights);
  if (weights.experts != 0) refuse("weights' experts", weights.experts, "not 0: give one matrix");
  if (expert < 0 || expert >= stack.experts) {
    refuse("expert", expert, "and packed has " + std::to_string(stack.experts) + " experts");
  }
  check_buffer(stack, weights, operand);
  return checked_stack("packed", stack, stack.experts, weights.rows, weights.columns,
                       weights.backend);
}

// An expert's share of the pool, in vectors.
struct Room {
  uint32_t first;
  uint32_t end;

  // None, if the buffer holds garbage.
  static Room of(const Stack& stack, int64_t expert, const solgemm_dense& weights) {
    Room room{};
    const Packer packer = packer_for(weights);
    packer.copy(dense_of(weights), &room, stack.data + stack.layout.room(expert), sizeof room);
    packer.finish(dense_of(weights));
    return room.first <= room.end && room.end <= stack.capacity ? room : Room{};
  }

  [[nodiscard]] bool holds(const Survey& survey) const {
    return survey.pooled_vectors() <= end - first;
  }
};

// Where masks are written, and what a matrix's header then says.
struct Destination {
  MaskVector* pool;
  uint32_t end;
  SpillHeader header{};

  static Destination in_buffer(const Stack& stack, uint32_t end) {
    return {const_cast<MaskVector*>(stack.matrix().own_pool().vectors), end};
  }

  static Destination in_spill(std::span<std::byte> spill, uint32_t vectors) {
    SpillHeader header{reinterpret_cast<uintptr_t>(spill.data()), vectors, 0};
    header.seal = header.right_seal();
    return {reinterpret_cast<MaskVector*>(spill.data()), vectors, header};
  }
};

// Of the surveyed matrices, one for each of `firsts`, where its masks start. They become the
// stack's from `first_expert` on.
void write_matrices(const solgemm_dense& weights, const Survey& survey,
                    std::span<const uint32_t> firsts, const Destination& destination,
                    const Stack& stack, int64_t first_expert) {
  const Packer packer = packer_for(weights);
  const Layout& layout = stack.layout.matrix;
  std::vector<std::vector<uint8_t>>
      indices;  // all are made first, so that no failure follows a write
  indices.reserve(firsts.size());
  for (int64_t i = 0; i < std::ssize(firsts); ++i) {
    indices.push_back(survey.index(i, destination.header, firsts[i]));
  }
  for (int64_t i = 0; i < std::ssize(firsts); ++i) {
    const Dense dense = dense_of(weights, i);
    auto* data = const_cast<uint8_t*>(stack.matrix(first_expert + i).data);
    packer.copy(dense, data + layout.header(), indices[i].data(), indices[i].size());
    packer.encode(dense, {data, layout, destination.pool, destination.end});
  }
  packer.finish(dense_of(weights));
}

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
  const Survey survey(weights);
  const bool spills = !spill.empty() && target.bytes < survey.bytes();
  solgemm_packed result = target;
  result.experts = weights.experts;
  result.rows = weights.rows;
  result.columns = weights.columns;
  result.exceptions = survey.exceptions();
  result.backend = weights.backend;
  result.used_bytes = spills ? survey.layout().pool() : survey.bytes();
  const Stack stack = checked_stack("packed", result, weights.experts, weights.rows,
                                    weights.columns, weights.backend);
  if (spills) check_spill(spill, survey.pool_bytes(), target, weights, operand);
  const std::vector<uint32_t> rooms = survey.rooms(stack.capacity);
  const std::vector<uint32_t> firsts = spills ? survey.rooms(survey.pooled_vectors()) : rooms;
  if (weights.experts > 0) {
    result.used_bytes = stack.layout.bytes(rooms.back());
    packer_for(weights).copy(dense_of(weights),
                             static_cast<uint8_t*>(target.data) + stack.layout.room(0),
                             rooms.data(), std::span(rooms).size_bytes());
  }
  write_matrices(weights, survey, std::span(firsts).first(stack.layout.matrices()),
                 spills ? Destination::in_spill(spill, firsts.back())
                        : Destination::in_buffer(stack, firsts.back()),
                 stack, 0);
  target = result;
}

void unpack(const solgemm_packed& source, const solgemm_dense& weights) {
  const Operand operand = checked_operand(weights);
  const Stack stack = checked_stack("packed", source, weights.experts, weights.rows,
                                    weights.columns, weights.backend);
  check_buffer(source, weights, operand);
  for (int64_t i = 0; i < stack.layout.matrices() && !operand.empty(); ++i) {
    packer_for(weights).decode(stack.matrix(i), dense_of(weights, i));
  }
}

size_t expert_spill_size(const solgemm_dense& weights, const solgemm_packed& stack,
                         int64_t expert) {
  const Room room = Room::of(checked_expert(stack, expert, weights), expert, weights);
  const Survey survey(weights);
  return room.holds(survey) ? 0 : survey.pool_bytes();
}

void pack_expert(const solgemm_dense& weights, const solgemm_packed& stack, int64_t expert,
                 std::span<std::byte> spill) {
  const Stack checked = checked_expert(stack, expert, weights);
  const Room room = Room::of(checked, expert, weights);
  const Survey survey(weights);
  if (room.holds(survey)) {
    write_matrices(weights, survey, std::array{room.first},
                   Destination::in_buffer(checked, room.end), checked, expert);
    return;
  }
  if (spill.empty()) {
    refuse("packed has " + std::to_string((room.end - room.first) * sizeof(MaskVector)) +
           " bytes for expert " + std::to_string(expert) + "'s exceptions, and these need " +
           std::to_string(survey.pool_bytes()) + ": pack the stack into a larger buffer");
  }
  check_spill(spill, survey.pool_bytes(), stack, weights, checked_operand(weights));
  write_matrices(weights, survey, std::array{0U},
                 Destination::in_spill(spill, survey.pooled_vectors()), checked, expert);
}

void unpack_expert(const solgemm_packed& stack, int64_t expert, const solgemm_dense& weights) {
  const Matrix matrix = checked_expert(stack, expert, weights).matrix(expert);
  if (weights.rows * weights.columns > 0) packer_for(weights).decode(matrix, dense_of(weights));
}

}  // namespace solgemm::internal::packed
