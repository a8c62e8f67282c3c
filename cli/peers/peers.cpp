#include "peers/peers.h"

#include <algorithm>
#include <vector>

#include "peers/activation.h"
#include "peers/floor.h"

namespace solgemm::cli {
namespace {

constexpr int kMostLtAlgorithms = 32;
constexpr Repeats kLtHeats{.warmups = 1, .iterations = 5};
constexpr Repeats kLtFinal{.warmups = 1, .iterations = 15};

size_t gate_up_bytes(std::span<const Case> cases) {
  return std::ranges::any_of(cases, &Case::gated) ? 2 * capacity_for(cases).output_bytes : 0;
}

}  // namespace

Peers::Peers(std::span<const Case> cases, const Cublas& cublas, const internal::Gpu& gpu)
    : cublas_(&cublas), gpu_(gpu), gate_up_(allocate<std::byte>(gate_up_bytes(cases))) {}

Contender Peers::named(const std::string& peer, const Case& problem, const Operands& operands,
                       Timer& timer) const {
  if (peer == kFloor) return {peer, floor_launch(problem, gpu_)};
  if (peer == kCublas) return {peer, completed(problem, cublas_->as_pytorch(problem))};

  std::vector<Contender> algorithms;
  for (const Launch& gemm : cublas_->lt_algorithms(problem, kMostLtAlgorithms)) {
    algorithms.push_back({std::to_string(algorithms.size()), completed(problem, gemm)});
  }
  const Race result = race(timer, problem, operands, algorithms, kLtHeats, kLtFinal);
  return {peer, algorithms[std::stoi(fastest(result.final).name)].launch};
}

Launch Peers::completed(const Case& problem, Launch gemm) const {
  if (problem.gated()) {
    return
        [problem, gemm, gate_up = gate_up_.get()](const Operands& operands, cudaStream_t stream) {
          Operands linear = operands;
          linear.output = gate_up;
          gemm(linear, stream);
          launch_gate(problem, gate_up, operands.output, stream);
        };
  }
  if (!problem.with_bias || Cublas::fuses_bias(problem)) return gemm;
  return [problem, gemm](const Operands& operands, cudaStream_t stream) {
    gemm(operands, stream);
    launch_bias(problem, operands, stream);
  };
}

}  // namespace solgemm::cli
