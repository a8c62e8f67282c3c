#include "cases/host_operands.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "cases/random_inputs.h"
#include "common/parallel.h"
#include "cpu/numbers.h"

namespace solgemm::cli {
namespace {

// Linux grants more than it has, and then kills the process with no word of why.
void check_affordable(const Capacity& capacity) {
  const size_t needed = (sizeof(uint16_t) * (capacity.tokens + capacity.weights + capacity.bias)) +
                        capacity.output_bytes + capacity.packed_bytes;
  const size_t present = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (needed > present) {
    throw std::runtime_error(
        fmt::format("too little memory: the cases need {} MiB and this machine has {} MiB",
                    needed >> 20, present >> 20));
  }
}

void fill(uint16_t* elements, int64_t count, solgemm_dtype dtype, NormalSequence values) {
  constexpr int64_t kChunk = 1 << 16;
  common::parallel_for((count + kChunk - 1) / kChunk, count > kChunk, [&](int64_t chunk) {
    for (int64_t i = chunk * kChunk; i < std::min(count, (chunk + 1) * kChunk); ++i) {
      elements[i] = internal::from_float(values(i), dtype);
    }
  });
}

}  // namespace

HostOperands::HostOperands(const Capacity& capacity) {
  check_affordable(capacity);
  tokens.resize(capacity.tokens);
  weights.resize(capacity.weights);
  bias.resize(capacity.bias);
  output.resize(capacity.output_bytes);
}

Operands HostOperands::generate(const Case& problem) {
  fill(tokens.data(), problem.m * problem.k, problem.dtype, kTokenValues);
  if (layer_ != problem.with_rows(0)) {
    layer_ = problem.with_rows(0);
    fill(weights.data(), problem.weight_rows() * problem.k, problem.dtype, weight_values(problem));
    fill(bias.data(), std::ssize(bias), problem.dtype, kBiasValues);
    const auto room = [this](size_t bytes) {
      packed_bytes_ = std::vector<std::byte>(bytes);
      return packed_bytes_.data();
    };
    packed_ = problem.packed ? pack_weights(problem, weights.data(), SOLGEMM_CPU, nullptr, room)
                             : solgemm_packed{};
  }
  return {.tokens = tokens.data(),
          .weights = weights.data(),
          .bias = problem.with_bias ? bias.data() : nullptr,
          .output = output.data(),
          .packed = packed_};
}

}  // namespace solgemm::cli
