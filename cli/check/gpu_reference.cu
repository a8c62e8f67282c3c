#include "check/gpu_reference.h"

#include <vector>

#include "common/sampling.h"
#include "gpu/elements.cuh"

namespace solgemm::cli {
namespace {

constexpr int kWarpThreads = 32;
constexpr int kCompareBlocks = 512;
constexpr int64_t kFp64Rows = 8;

// cuBLAS's sums are made for this many rows at a time, to keep them to 256 MiB.
int64_t batch_rows(const Case& problem) {
  return std::clamp<int64_t>((int64_t{1} << 26) / problem.weight_rows(), 1, problem.m);
}

size_t most_sums(std::span<const Case> cases) {
  size_t most = 0;
  for (const Case& problem : cases)
    most = std::max<size_t>(most, batch_rows(problem) * problem.weight_rows());
  return most;
}

__global__ void absolute_kernel(const uint16_t* values, uint16_t* absolute, int64_t count) {
  for (int64_t i = thread_index(); i < count; i += thread_count()) absolute[i] = values[i] & 0x7fff;
}

// One row of tokens against every weight row, a warp to each.
__global__ void fp64_kernel(Case problem, const uint16_t* token_row, const uint16_t* weights,
                            float* sums, float* magnitudes) {
  for (int64_t row = thread_index() / kWarpThreads; row < problem.weight_rows();
       row += thread_count() / kWarpThreads) {
    double sum = 0;
    double magnitude = 0;
    for (int64_t i = threadIdx.x % kWarpThreads; i < problem.k; i += kWarpThreads) {
      const double product = static_cast<double>(decode(token_row[i], problem.dtype)) *
                             decode(weights[(row * problem.k) + i], problem.dtype);
      sum += product;
      magnitude += fabs(product);
    }
    for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(~0U, sum, distance);
      magnitude += __shfl_xor_sync(~0U, magnitude, distance);
    }
    if (threadIdx.x % kWarpThreads == 0) {
      sums[row] = static_cast<float>(sum);
      magnitudes[row] = static_cast<float>(magnitude);
    }
  }
}

// Some rows of the output, and the reference's sums for them, one for each weight row.
struct RowBatch {
  int64_t first_index;
  int64_t count;
  const float* sums;
  const float* magnitudes;

  [[nodiscard]] __device__ common::Sum sum(int64_t index) const {
    return {.value = sums[index], .magnitude = magnitudes[index]};
  }
};

__global__ void compare_kernel(Case problem, Judge judge, Operands operands, RowBatch batch,
                               Comparison* block_results) {
  Comparison mine{};
  for (int64_t i = thread_index(); i < batch.count; i += thread_count()) {
    const int64_t column = i % problem.n;
    const auto linear = [&](int64_t weight_row) {
      const float bias = problem.with_bias ? decode(operands.bias[weight_row], problem.dtype) : 0;
      return judge.linear(batch.sum((i / problem.n * problem.weight_rows()) + weight_row), bias);
    };
    const Expected expected =
        problem.gated() ? judge.gated(linear(column), linear(problem.n + column)) : linear(column);
    const int64_t index = batch.first_index + i;
    const float actual =
        problem.f32_output
            ? reinterpret_cast<const float*>(operands.output)[index]
            : decode(reinterpret_cast<const uint16_t*>(operands.output)[index], problem.dtype);
    mine.merge(judge.compare(actual, expected, index));
  }

  __shared__ Comparison results[kBlockThreads];
  results[threadIdx.x] = mine;
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) results[threadIdx.x].merge(results[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) block_results[blockIdx.x] = results[0];
}

__global__ void differs_kernel(const uint16_t* left, const uint16_t* right, int64_t count,
                               int* differs) {
  bool found = false;
  for (int64_t i = thread_index(); i < count; i += thread_count()) found |= left[i] != right[i];
  if (found) *differs = 1;
}

template <typename Element>
std::vector<Element> download(const DeviceArray<Element>& array, size_t count,
                              cudaStream_t stream) {
  check_cuda(cudaGetLastError(), "launching a check");
  std::vector<Element> values(count);
  check_cuda(cudaMemcpyAsync(values.data(), array.get(), count * sizeof(Element),
                             cudaMemcpyDeviceToHost, stream),
             "reading a check's result");
  synchronize(stream);
  return values;
}

}  // namespace

GpuReference::GpuReference(std::span<const Case> cases, const Cublas& cublas, cudaStream_t stream)
    : cublas_(&cublas),
      stream_(stream),
      absolute_tokens_(allocate<uint16_t>(capacity_for(cases).tokens)),
      absolute_weights_(allocate<uint16_t>(capacity_for(cases).weights)),
      sums_(allocate<float>(most_sums(cases))),
      magnitudes_(allocate<float>(most_sums(cases))),
      block_results_(allocate<Comparison>(kCompareBlocks)),
      differs_(allocate<int>(1)) {}

Comparison GpuReference::compare_with_fp64(const Case& problem, const Operands& operands) const {
  Comparison total{};
  for (const int64_t row : common::sampled_rows(problem.m, kFp64Rows)) {
    fp64_kernel<<<blocks_for(problem.weight_rows() * kWarpThreads), kBlockThreads, 0, stream_>>>(
        problem, operands.tokens + (row * problem.k), operands.weights, sums_.get(),
        magnitudes_.get());
    total.merge(compare_rows(problem, operands, row, 1));
  }
  return total;
}

Comparison GpuReference::compare_with_cublas(const Case& problem, const Operands& operands) const {
  const auto take_absolute = [&](const uint16_t* values, uint16_t* absolute, int64_t count) {
    absolute_kernel<<<blocks_for(count), kBlockThreads, 0, stream_>>>(values, absolute, count);
  };
  take_absolute(operands.tokens, absolute_tokens_.get(), problem.m * problem.k);
  take_absolute(operands.weights, absolute_weights_.get(), problem.weight_rows() * problem.k);

  Comparison total{};
  for (int64_t row = 0; row < problem.m; row += batch_rows(problem)) {
    const Case batch = problem.with_rows(std::min(batch_rows(problem), problem.m - row));
    const int64_t offset = row * problem.k;
    cublas_->multiply_in_fp32(batch, operands.tokens + offset, operands.weights, sums_.get());
    cublas_->multiply_in_fp32(batch, absolute_tokens_.get() + offset, absolute_weights_.get(),
                              magnitudes_.get());
    total.merge(compare_rows(problem, operands, row, batch.m));
  }
  return total;
}

Comparison GpuReference::compare_rows(const Case& problem, const Operands& operands,
                                      int64_t first_row, int64_t rows) const {
  const RowBatch batch{.first_index = first_row * problem.n,
                       .count = rows * problem.n,
                       .sums = sums_.get(),
                       .magnitudes = magnitudes_.get()};
  const unsigned blocks = blocks_for(batch.count, kCompareBlocks);
  compare_kernel<<<blocks, kBlockThreads, 0, stream_>>>(problem, Judge(problem), operands, batch,
                                                        block_results_.get());
  Comparison total{};
  for (const Comparison& block : download(block_results_, blocks, stream_)) total.merge(block);
  return total;
}

bool GpuReference::same_bits(const std::byte* left, const std::byte* right, int64_t bytes) const {
  const int64_t count = bytes / 2;
  check_cuda(cudaMemsetAsync(differs_.get(), 0, sizeof(int), stream_), "clearing a flag");
  differs_kernel<<<blocks_for(count), kBlockThreads, 0, stream_>>>(
      reinterpret_cast<const uint16_t*>(left), reinterpret_cast<const uint16_t*>(right), count,
      differs_.get());
  return download(differs_, 1, stream_).front() == 0;
}

}  // namespace solgemm::cli
