#include "case.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace solgemm::cli {

double Case::flops() const {
  return 2.0 * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
}

internal::Shape Case::shape() const {
  return {.m = m,
          .n = columns(),
          .k = k,
          .dtype = dtype,
          .epilogue = {.gate = epilogue == Epilogue::kSwiglu ? SOLGEMM_SWIGLU : SOLGEMM_LINEAR},
          .inputs_aligned = k % 8 == 0};
}

Case Case::with_rows(int64_t rows) const {
  Case other = *this;
  other.m = rows;
  return other;
}

Capacity capacity_for(std::span<const Case> cases) {
  Capacity most;
  for (const Case& problem : cases) {
    most.tokens = std::max<size_t>(most.tokens, problem.m * problem.k);
    most.weights = std::max<size_t>(most.weights, problem.n * problem.k);
    most.bias = std::max<size_t>(most.bias, problem.epilogue == Epilogue::kBias ? problem.n : 0);
    most.output = std::max<size_t>(most.output, problem.m * problem.columns());
  }
  return most;
}

void check_sizes(const Case& problem) {
  constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();  // cuBLAS's limit
  constexpr int64_t kMostElements = int64_t{1} << 39;                    // 1 TiB
  for (const auto& [name, size] : {std::pair{'M', problem.m}, {'N', problem.n}, {'K', problem.k}}) {
    if (size < 1 || size > kLargestSize) {
      throw std::runtime_error(
          fmt::format("{} must be from 1 to {}, not {}", name, kLargestSize, size));
    }
  }
  if (std::max({problem.m * problem.k, problem.n * problem.k, problem.m * problem.n}) >
      kMostElements) {
    throw std::runtime_error(fmt::format("M={} N={} K={} is too large: a matrix would pass 1 TiB",
                                         problem.m, problem.n, problem.k));
  }
  if (problem.epilogue == Epilogue::kSwiglu && problem.n % 2 != 0) {
    throw std::runtime_error(fmt::format(
        "N counts the gate and up rows together, so SwiGLU needs it even, not {}", problem.n));
  }
}

solgemm_args gemm_args(const Case& problem, const Operands& operands, solgemm_backend backend) {
  solgemm_args args{};
  args.struct_size = sizeof(args);
  args.backend = backend;
  args.dtype = problem.dtype;
  args.epilogue = problem.epilogue == Epilogue::kSwiglu ? SOLGEMM_SWIGLU : SOLGEMM_LINEAR;
  args.m = problem.m;
  args.n = args.ldc = problem.columns();
  args.k = args.lda = args.ldb = problem.k;
  args.a = operands.tokens;
  args.b = operands.weights;
  args.bias = operands.bias;
  args.c = operands.output;
  return args;
}

void check_status(solgemm_status status) {
  if (status != SOLGEMM_OK) throw std::runtime_error(solgemm_last_error());
}

std::string_view name_of(solgemm_dtype dtype) { return dtype == SOLGEMM_F16 ? "fp16" : "bf16"; }

std::string_view name_of(Epilogue epilogue) {
  if (epilogue == Epilogue::kNone) return "none";
  return epilogue == Epilogue::kBias ? "bias" : "swiglu";
}

std::string layer_name(const Case& problem) {
  std::string name = fmt::format("N={} K={} {}", problem.n, problem.k, name_of(problem.dtype));
  if (problem.epilogue != Epilogue::kNone) name += fmt::format(" {}", name_of(problem.epilogue));
  return name;
}

}  // namespace solgemm::cli
