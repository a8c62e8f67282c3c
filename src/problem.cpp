#include "problem.h"

#include <cstdint>
#include <string>

namespace solgemm::internal {
namespace {

void check_options(const solgemm_args& args) {
  check_backend(args.backend);
  check_dtype(args.dtype);
  if (args.epilogue != SOLGEMM_LINEAR && !with_activation(args.epilogue, [](auto) {})) {
    refuse("epilogue", args.epilogue, "not a solgemm_epilogue");
  }
  if (args.output != SOLGEMM_OUTPUT_AS_INPUT && args.output != SOLGEMM_OUTPUT_F32) {
    refuse("output", args.output, "not SOLGEMM_OUTPUT_AS_INPUT or SOLGEMM_OUTPUT_F32");
  }
  if ((args.flags & ~uint32_t{SOLGEMM_CONSTANT_WEIGHTS}) != 0) {
    refuse("flags", args.flags, "which has an unknown bit");
  }
  if (args.sm_limit < 0) refuse("sm_limit", args.sm_limit, "which is negative");
  if (args.reserved != 0) refuse("reserved", args.reserved, "not 0");
  const auto require_gate = [&](const char* name, const void* field) {
    if (field == nullptr || args.epilogue != SOLGEMM_LINEAR) return;
    refuse(std::string(name) + " is set, but the epilogue is SOLGEMM_LINEAR");
  };
  require_gate("b_up", args.b_up);
  require_gate("b_up_packed", args.b_up_packed);
  require_gate("preactivations", args.preactivations);
}

bool aligned(const InputMatrix& matrix) { return rows_aligned(matrix.data, matrix.stride); }

// What the weights occupy, in either format.
using WeightMemory = Weights<Operand>;

WeightMemory set_dense_weights(const solgemm_args& args, Problem& problem) {
  if (args.b_up_packed != nullptr) refuse("b_up_packed is set, but b_packed is not");
  const bool gated = problem.shape.epilogue.gated();
  const int64_t up_rows = args.b_up != nullptr ? args.n : 0;
  const int64_t rows = (problem.shape.epilogue.rows_per_column() * args.n) - up_rows;
  const Operand b = checked({"b", "ldb", args.b, rows, args.k, args.ldb});
  const Operand up = checked({"b_up", "ldb_up", args.b_up, up_rows, args.k, args.ldb_up});
  auto& dense = problem.weights.emplace<DenseMatrices>();
  if (!b.empty()) dense.first = {b.data, b.stride};
  if (!up.empty()) {
    dense.up = {up.data, up.stride};
  } else if (gated && !b.empty()) {
    dense.up = {static_cast<const uint16_t*>(b.data) + (args.n * b.stride), b.stride};
  }
  problem.shape.inputs_aligned = aligned(dense.first) && aligned(dense.up);
  return {b, up};
}

WeightMemory set_packed_weights(const solgemm_args& args, Problem& problem) {
  if (args.b != nullptr) refuse("b and b_packed are both set");
  if (args.b_up != nullptr) refuse("b_up is set beside b_packed: pack both weights, or neither");
  if (args.dtype != SOLGEMM_BF16) refuse("b_packed holds bf16, but dtype is SOLGEMM_F16");
  const bool merged = problem.shape.epilogue.gated() && args.b_up_packed == nullptr;
  auto& [first, up] = problem.weights.emplace<PackedMatrices>();
  problem.shape.format = WeightFormat::kPacked;
  first =
      checked_matrix("b_packed", *args.b_packed, (merged ? 2 : 1) * args.n, args.k, args.backend);
  const Operand memory = checked_buffer("b_packed", *args.b_packed);
  if (merged) {
    up = first;
    up.first_row = args.n;
  } else if (args.b_up_packed != nullptr) {
    up = checked_matrix("b_up_packed", *args.b_up_packed, args.n, args.k, args.backend);
    return {memory, checked_buffer("b_up_packed", *args.b_up_packed)};
  }
  return {memory, memory};
}

Weights<Operand> set_preactivations(const solgemm_args& args, Epilogue& epilogue) {
  const bool two = args.up_preactivations != nullptr;
  if (two && args.preactivations == nullptr) {
    refuse("up_preactivations is set, but preactivations is not");
  }
  const int64_t rows = args.preactivations == nullptr ? 0 : args.m;
  const Operand first = checked({"preactivations", "ld_preactivations", args.preactivations, rows,
                                 (two ? 1 : 2) * args.n, args.ld_preactivations});
  const Operand up = checked({"up_preactivations", "ld_preactivations", args.up_preactivations,
                              two ? rows : 0, args.n, args.ld_preactivations});
  if (!first.empty()) {
    epilogue.gate_preactivations = static_cast<uint16_t*>(args.preactivations);
    epilogue.up_preactivations = two ? static_cast<uint16_t*>(args.up_preactivations)
                                     : epilogue.gate_preactivations + args.n;
    epilogue.preactivation_stride = first.stride;
  }
  return {first, up};
}

}  // namespace

Problem checked_problem(const solgemm_args& args) {
  check_options(args);
  check_size("m", args.m);
  check_size("n", args.n);
  check_size("k", args.k);

  Problem problem;
  Shape& shape = problem.shape;
  shape = {.m = args.m,
           .n = args.n,
           .k = args.k,
           .dtype = static_cast<solgemm_dtype>(args.dtype),
           .epilogue = {.gate = static_cast<solgemm_epilogue>(args.epilogue),
                        .f32_output = args.output == SOLGEMM_OUTPUT_F32,
                        .bias = args.bias},
           .two_weights = args.b_up != nullptr || args.b_up_packed != nullptr};
  const int64_t weight_rows = shape.epilogue.rows_per_column() * args.n;
  const Operand a = checked({"a", "lda", args.a, args.m, args.k, args.lda});
  const auto [b, up] = args.b_packed != nullptr ? set_packed_weights(args, problem)
                                                : set_dense_weights(args, problem);
  const Operand bias =
      checked({"bias", "n", args.bias, args.bias == nullptr ? 0 : 1, weight_rows, weight_rows});
  const Operand c = checked({"c", "ldc", args.c, args.m, args.n, args.ldc,
                             shape.epilogue.f32_output ? int64_t{sizeof(float)} : kElementBytes});
  const auto [gate_preactivations, up_preactivations] = set_preactivations(args, shape.epilogue);
  for (const Operand* output : {&c, &gate_preactivations, &up_preactivations}) {
    for (const Operand* other : {&a, &b, &up, &bias, &gate_preactivations, &up_preactivations}) {
      if (other != output && overlap(*output, *other)) {
        refuse(std::string(output->name) + " overlaps " + other->name);
      }
    }
  }

  if (!a.empty()) problem.tokens = {a.data, a.stride};
  problem.output = args.c;
  problem.output_stride = c.stride;
  problem.stream = args.stream;
  problem.constant_weights = (args.flags & SOLGEMM_CONSTANT_WEIGHTS) != 0;
  shape.inputs_aligned = shape.inputs_aligned && aligned(problem.tokens);
  return problem;
}

}  // namespace solgemm::internal
