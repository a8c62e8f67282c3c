// NVIDIA's libraries, as baselines and as a reference.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cases/operands.h"
#include "gpu/launch.h"

namespace solgemm::cli {

// The GEMM alone, or with its bias. A gated case gets no activation here, so its output is [m, 2n].
class Cublas {
 public:
  // Every call runs on this stream, and none may outlive this object.
  explicit Cublas(cudaStream_t stream);
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas();

  [[nodiscard]] std::string version() const;

  // cuBLASLt wants a bias of the output's type, and ours has the inputs'.
  static bool fuses_bias(const Case& problem) { return problem.with_bias && !problem.f32_output; }

  // The call that torch.mm makes, or with a fused bias the one that F.linear makes.
  [[nodiscard]] Launch as_pytorch(const Case& problem) const;

  // Up to `most` of cuBLASLt's algorithms, its own favourite first.
  [[nodiscard]] std::vector<Launch> lt_algorithms(const Case& problem, int most) const;

  // sums = tokens * weights^T, with fp32 in every step.
  void multiply_in_fp32(const Case& problem, const uint16_t* tokens, const uint16_t* weights,
                        float* sums) const;

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace solgemm::cli
