#include "check/gpu_checker.h"

#include <stdexcept>

namespace solgemm::cli {

GpuChecker::GpuChecker(std::span<const Case> cases, const Cublas& cublas, cudaStream_t stream)
    : stream_(stream),
      second_output_(allocate<std::byte>(capacity_for(cases).output_bytes)),
      reference_(cases, cublas, stream) {}

Verdict GpuChecker::check(const Case& problem, const Launch& launch,
                          const Operands& operands) const {
  run_poisoned(problem, launch, operands);
  Verdict verdict;
  verdict.fp64 = reference_.compare_with_fp64(problem, operands);
  verdict.cublas = reference_.compare_with_cublas(problem, operands);
  return verdict;
}

void GpuChecker::check_same_bits(const Case& problem, std::span<const Contender> others,
                                 const Operands& operands, Verdict& verdict) const {
  Operands elsewhere = operands;
  elsewhere.output = second_output_.get();
  for (const Contender& other : others) {
    try {
      run_poisoned(problem, other.launch, elsewhere);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(other.name + ": " + error.what());
    }
    verdict.add_variant(other.name, reference_.same_bits(operands.output, elsewhere.output,
                                                         problem.output_bytes()));
  }
}

void GpuChecker::check_peer(const Case& problem, const Contender& peer,
                            const Operands& operands) const {
  run_poisoned(problem, peer.launch, operands);
  if (reference_.compare_with_fp64(problem, operands).matched_share() < 0.5) {
    throw std::runtime_error(peer.name + " gave a wrong result");
  }
}

void GpuChecker::run_poisoned(const Case& problem, const Launch& launch,
                              const Operands& operands) const {
  check_cuda(cudaMemsetAsync(operands.output, kPoison, problem.output_bytes(), stream_),
             "poisoning the output");
  launch(operands, stream_);
  synchronize(stream_);
}

}  // namespace solgemm::cli
