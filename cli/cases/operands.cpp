#include "cases/operands.h"

#include <algorithm>
#include <stdexcept>

namespace solgemm::cli {

Operands Operands::from_row(const Case& problem, int64_t row) const {
  Operands later = *this;
  later.tokens += row * problem.k;
  later.output += problem.with_rows(row).output_bytes();
  return later;
}

Capacity capacity_for(std::span<const Case> cases) {
  Capacity most;
  for (const Case& problem : cases) {
    most.tokens = std::max<size_t>(most.tokens, problem.m * problem.k);
    most.weights = std::max<size_t>(most.weights, problem.weight_rows() * problem.k);
    most.bias = std::max<size_t>(most.bias, problem.with_bias ? problem.weight_rows() : 0);
    most.output_bytes = std::max<size_t>(most.output_bytes, problem.output_bytes());
    if (problem.packed) most.packed_bytes = most.weights / 8 * 13;  // 13 bits each
  }
  return most;
}

solgemm_args gemm_args(const Case& problem, const Operands& operands, solgemm_backend backend) {
  solgemm_args args = problem.args(backend);
  args.a = operands.tokens;
  args.lda = problem.k;
  if (problem.packed) {
    args.b_packed = &operands.packed;
  } else {
    args.b = operands.weights;
    args.ldb = problem.k;
  }
  args.bias = operands.bias;
  args.c = operands.output;
  args.ldc = problem.n;
  return args;
}

void check_status(solgemm_status status) {
  if (status != SOLGEMM_OK) throw std::runtime_error(solgemm_last_error());
}

std::string planned(const solgemm_args& args) {
  std::string name(256, '\0');
  check_status(solgemm_plan_name(&args, name.data(), name.size()));
  name.resize(name.find('\0'));
  return name;
}

solgemm_packed pack_weights(const Case& problem, const uint16_t* weights, solgemm_backend backend,
                            void* stream, const std::function<void*(size_t)>& room) {
  const solgemm_dense dense{.struct_size = sizeof dense,
                            .backend = backend,
                            .dtype = problem.dtype,
                            .rows = problem.weight_rows(),
                            .columns = problem.k,
                            .data = const_cast<uint16_t*>(weights),
                            .stride = problem.k,
                            .stream = stream,
                            .experts = 0,
                            .expert_stride = 0};
  solgemm_packed packed{};
  packed.struct_size = sizeof packed;
  check_status(solgemm_packed_size(&dense, &packed.bytes));
  packed.data = room(packed.bytes);
  check_status(solgemm_pack(&dense, &packed));
  return packed;
}

}  // namespace solgemm::cli
