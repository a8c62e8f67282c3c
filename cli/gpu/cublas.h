// NVIDIA's libraries, as baselines and as a reference.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "case.h"
#include "gpu/timing.h"

namespace solgemm::cli {

// The GEMM and its bias. A SwiGLU case gets no activation here, so its output is [m, n].
class Cublas {
 public:
  // Every call runs on this stream, and none may outlive this object.
  explicit Cublas(cudaStream_t stream);
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas();

  [[nodiscard]] std::string version() const;

  // The call that torch.matmul makes, or with a bias the one that F.linear makes.
  [[nodiscard]] Launch as_pytorch(const Case& problem) const;

  // Up to `most` of cuBLASLt's algorithms, its own favourite first.
  [[nodiscard]] std::vector<Launch> lt_algorithms(const Case& problem, int most) const;

  // sums[m, n] = tokens * weights^T, with fp32 in every step.
  void multiply_in_fp32(const Case& problem, const uint16_t* tokens, const uint16_t* weights,
                        float* sums) const;

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace solgemm::cli
