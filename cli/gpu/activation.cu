#include "gpu/activation.h"

#include "gpu/elements.cuh"
#include "gpu/resources.h"
#include "kernels/numbers.cuh"

namespace solgemm::cli {
namespace {

constexpr int64_t kMostGridRows = 65535;

template <int kWidth>
struct alignas(kWidth * sizeof(uint16_t)) Vector {
  uint16_t elements[kWidth];
};

// A thread for each vector of the output. `row_vectors` counts those in one of its rows.
template <solgemm_dtype kDtype, int kWidth>
__global__ void swiglu_kernel(const Vector<kWidth>* __restrict__ gate_up,
                              Vector<kWidth>* __restrict__ output, int64_t rows,
                              int64_t row_vectors) {
  const int64_t column = thread_index();
  if (column >= row_vectors) return;
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    const Vector<kWidth> gate = gate_up[(2 * row * row_vectors) + column];
    const Vector<kWidth> up = gate_up[(((2 * row) + 1) * row_vectors) + column];
    Vector<kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      result.elements[i] =
          encode(internal::swiglu(decode(gate.elements[i], kDtype), decode(up.elements[i], kDtype)),
                 kDtype);
    }
    output[(row * row_vectors) + column] = result;
  }
}

template <int kWidth>
void launch_vectors(const Case& problem, const uint16_t* gate_up, uint16_t* output,
                    cudaStream_t stream) {
  const int64_t row_vectors = problem.columns() / kWidth;
  const dim3 grid(blocks_for(row_vectors, INT32_MAX), std::min(problem.m, kMostGridRows));
  const auto kernel = problem.dtype == SOLGEMM_F16 ? swiglu_kernel<SOLGEMM_F16, kWidth>
                                                   : swiglu_kernel<SOLGEMM_BF16, kWidth>;
  kernel<<<grid, kBlockThreads, 0, stream>>>(reinterpret_cast<const Vector<kWidth>*>(gate_up),
                                             reinterpret_cast<Vector<kWidth>*>(output), problem.m,
                                             row_vectors);
}

}  // namespace

void launch_swiglu(const Case& problem, const uint16_t* gate_up, uint16_t* output,
                   cudaStream_t stream) {
  const auto launch = problem.columns() % 8 == 0 ? launch_vectors<8> : launch_vectors<1>;
  launch(problem, gate_up, output, stream);
  check_cuda(cudaGetLastError(), "launching the activation kernel");
}

}  // namespace solgemm::cli
