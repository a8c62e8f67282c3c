#include "peers/activation.h"

#include "activations.h"
#include "gpu/elements.cuh"
#include "gpu/resources.h"

namespace solgemm::cli {
namespace {

constexpr int64_t kMostGridRows = 65535;

template <typename Element, int kWidth>
struct alignas(kWidth * sizeof(Element)) Vector {
  Element elements[kWidth];
};

// A thread for each vector of the output. `row_vectors` counts those in one of its rows.
template <typename Activation, typename Element, int kWidth>
__global__ void gate_kernel(const Vector<Element, kWidth>* __restrict__ gate_up,
                            Vector<Element, kWidth>* __restrict__ output, int64_t rows,
                            int64_t row_vectors) {
  const int64_t column = thread_index();
  if (column >= row_vectors) return;
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    const auto gate = gate_up[(2 * row * row_vectors) + column];
    const auto up = gate_up[(((2 * row) + 1) * row_vectors) + column];
    Vector<Element, kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      result.elements[i] =
          static_cast<Element>(Activation::of(static_cast<float>(gate.elements[i])) *
                               static_cast<float>(up.elements[i]));
    }
    output[(row * row_vectors) + column] = result;
  }
}

__global__ void bias_kernel(float* __restrict__ output, const uint16_t* __restrict__ bias,
                            solgemm_dtype dtype, int64_t rows, int64_t columns) {
  const int64_t column = thread_index();
  if (column >= columns) return;
  const float value = decode(bias[column], dtype);
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    output[(row * columns) + column] += value;
  }
}

dim3 grid_for(int64_t rows, int64_t row_threads) {
  return {blocks_for(row_threads, INT32_MAX), static_cast<unsigned>(std::min(rows, kMostGridRows))};
}

template <typename Activation, typename Element, int kWidth = 16 / sizeof(Element)>
void launch_vectors(const Case& problem, const std::byte* gate_up, std::byte* output,
                    cudaStream_t stream) {
  if (problem.n % kWidth != 0) {
    launch_vectors<Activation, Element, 1>(problem, gate_up, output, stream);
    return;
  }
  using Elements = Vector<Element, kWidth>;
  const int64_t row_vectors = problem.n / kWidth;
  gate_kernel<Activation, Element, kWidth>
      <<<grid_for(problem.m, row_vectors), kBlockThreads, 0, stream>>>(
          reinterpret_cast<const Elements*>(gate_up), reinterpret_cast<Elements*>(output),
          problem.m, row_vectors);
}

}  // namespace

void launch_gate(const Case& problem, const std::byte* gate_up, std::byte* output,
                 cudaStream_t stream) {
  internal::with_activation(problem.epilogue, [&]<typename Activation>(Activation /*activation*/) {
    if (problem.f32_output) {
      launch_vectors<Activation, float>(problem, gate_up, output, stream);
    } else if (problem.dtype == SOLGEMM_F16) {
      launch_vectors<Activation, __half>(problem, gate_up, output, stream);
    } else {
      launch_vectors<Activation, __nv_bfloat16>(problem, gate_up, output, stream);
    }
  });
  check_cuda(cudaGetLastError(), "launching the activation kernel");
}

void launch_bias(const Case& problem, const Operands& operands, cudaStream_t stream) {
  bias_kernel<<<grid_for(problem.m, problem.n), kBlockThreads, 0, stream>>>(
      reinterpret_cast<float*>(operands.output), operands.bias, problem.dtype, problem.m,
      problem.n);
  check_cuda(cudaGetLastError(), "launching the bias kernel");
}

}  // namespace solgemm::cli
