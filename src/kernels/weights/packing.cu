// Packing and unpacking on any GPU.
#include <algorithm>
#include <array>
#include <mutex>

#include "formats/packed/packer.h"
#include "kernels/cuda_check.h"

namespace solgemm::internal::packed {
namespace {

constexpr int kWarps = kUnitRows;
constexpr int kThreads = kWarps * kLanes;
constexpr uint32_t kAllLanes = ~0U;

__device__ int lane() { return static_cast<int>(threadIdx.x % kLanes); }
__device__ int64_t first_thread() { return (int64_t{blockIdx.x} * kThreads) + threadIdx.x; }
__device__ int64_t all_threads() { return int64_t{gridDim.x} * kThreads; }

__device__ int warp() { return static_cast<int>(threadIdx.x / kLanes); }

// By a warp.
__device__ Window window_of(const uint16_t* row, int64_t columns) {
  __shared__ uint64_t all_counts[kWarps][kMagnitudes];
  uint64_t* counts = all_counts[warp()];
  for (int i = lane(); i < kMagnitudes; i += kLanes) counts[i] = 0;
  __syncwarp();
  for (int64_t first = 0; first < columns; first += kLanes) {
    // Most lanes meet the same few magnitudes, so the first of each counts for the others.
    const bool inside = first + lane() < columns;
    const uint32_t magnitude = inside ? magnitude_of(row[first + lane()]) : kMagnitudes;
    const uint32_t alike = __match_any_sync(kAllLanes, magnitude);
    if (inside && lane() == __ffs(alike) - 1) counts[magnitude] += __popc(alike);
    __syncwarp();
  }
  return best_window(counts);
}

// Of a warp's span, with a share for each lane.
__device__ uint32_t bitmap_of(const ShareEncoder& share) {
  return __ballot_sync(kAllLanes, share.is_pooled() ? 1 : 0);
}

// A CTA for each group. Its warps take a row each, and then share out the spans.
__global__ void survey_groups(const Dense weights, GroupSurvey* groups) {
  __shared__ uint8_t bases[kUnitRows];
  __shared__ uint64_t exceptions[kWarps];
  __shared__ uint64_t pooled_vectors[kWarps];
  const int64_t row = (int64_t{blockIdx.x} * kUnitRows) + warp();
  const int64_t columns = row < weights.rows ? weights.columns : 0;
  const Window window = window_of(weights.row(row), columns);
  if (lane() == 0) bases[warp()] = window.base;
  if (lane() == 0) exceptions[warp()] = columns - window.weights;
  __syncthreads();
  uint64_t vectors = 0;
  for (int64_t span = warp(); span < weights.layout().spans(); span += kWarps) {
    vectors += vectors_in(bitmap_of({weights, bases, blockIdx.x, span, lane()}));
  }
  if (lane() == 0) pooled_vectors[warp()] = vectors;
  __syncthreads();
  if (threadIdx.x != 0) return;
  GroupSurvey found{};
  for (int each = 0; each < kWarps; ++each) {
    found.bases[each] = bases[each];
    found.exceptions += exceptions[each];
    found.pooled_vectors += pooled_vectors[each];
  }
  groups[blockIdx.x] = found;
}

// A CTA for each group, and a warp for each of the spans that it takes at a time.
__global__ void encode_groups(const Dense weights, const Target target) {
  __shared__ uint32_t pooled_vectors[kWarps];
  const Layout& layout = target.layout;
  for (int64_t group = blockIdx.x; group < layout.groups; group += gridDim.x) {
    uint32_t next = *target.at<uint32_t>(layout.start(group, 0));
    const uint8_t* bases = target.data + layout.bases() + (group * kUnitRows);
    for (int64_t span = warp(); span - warp() < layout.spans(); span += kWarps) {
      const ShareEncoder share(weights, bases, group, span, lane());
      const uint32_t bitmap = bitmap_of(share);
      if (lane() == 0) pooled_vectors[warp()] = vectors_in(bitmap);
      __syncthreads();
      uint32_t start = 0;
      for (int other = 0; other < kWarps; ++other) {
        if (other == warp()) start = next;
        next += pooled_vectors[other];
      }
      if (span < layout.spans()) share.write(target, group, span, bitmap, start);
      __syncthreads();
    }
  }
}

constexpr int kRowVectors = kUnitColumns / Vector::kWeights;
constexpr int kUnitThreads = kUnitRows * kRowVectors;

// A thread for each vector, in the buffer's order.
__global__ void decode_vectors(const Matrix matrix, const Dense weights) {
  const Layout& layout = matrix.layout;
  for (int64_t i = first_thread(); i < layout.groups * layout.boxes * kUnitThreads;
       i += all_threads()) {
    const int64_t unit = i / kUnitThreads;
    const int64_t row = (unit % layout.groups * kUnitRows) + (i / kRowVectors % kUnitRows);
    const int64_t column =
        (unit / layout.groups * kUnitColumns) + (i % kRowVectors * Vector::kWeights);
    if (row >= weights.rows || column >= weights.columns) continue;
    const Vector vector = matrix.vector(row, column);
    uint16_t* target = weights.row(row) + column;
    if (column + Vector::kWeights <= weights.columns &&
        reinterpret_cast<uintptr_t>(target) % sizeof(uint4) == 0) {
      *reinterpret_cast<uint4*>(target) = {vector.pairs[0], vector.pairs[1], vector.pairs[2],
                                           vector.pairs[3]};
      continue;
    }
#pragma unroll
    for (int j = 0; j < Vector::kWeights; ++j) {
      if (column + j < weights.columns) target[j] = vector[j];
    }
  }
}

cudaStream_t stream_of(const Dense& weights) { return static_cast<cudaStream_t>(weights.stream); }

template <typename... Parameters>
void launch(void (*kernel)(Parameters...), int64_t threads, const Dense& weights,
            std::type_identity_t<Parameters>... arguments) {
  constexpr int64_t kMostCtas = 1 << 20;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(std::min(ceil_div<int64_t>(threads, kThreads), kMostCtas));
  config.blockDim = dim3(kThreads);
  config.stream = stream_of(weights);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a packing kernel");
}

void finish(const Dense& weights) {
  check_cuda(cudaStreamSynchronize(stream_of(weights)), "waiting for the packing kernels");
}

// Waiting would end the capture with an error of CUDA's own.
void refuse_capture(const Dense& weights) {
  cudaStreamCaptureStatus status{};
  check_cuda(cudaStreamIsCapturing(stream_of(weights), &status), "asking about the stream");
  if (status == cudaStreamCaptureStatusNone) return;
  throw Failure(SOLGEMM_INVALID_ARGUMENT,
                "stream is being captured, and packing must wait for it: pack before the capture");
}

void copy(const Dense& weights, void* target, const void* source, size_t bytes) {
  refuse_capture(weights);
  check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_of(weights)),
             "copying a packed buffer's index");
}

// The survey's results pass through here, because freeing device memory waits for every stream.
constexpr int64_t kSurveyedGroups = 8192;
__device__ GroupSurvey survey_results[kSurveyedGroups];

std::mutex& survey_results_mutex() {
  static std::array<std::mutex, 16> of_devices;
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  return of_devices.at(device % of_devices.size());
}

void survey(const Dense& weights, std::span<GroupSurvey> groups) {
  refuse_capture(weights);
  void* results = nullptr;
  check_cuda(cudaGetSymbolAddress(&results, survey_results), "loading the packing kernels");
  finish(weights);  // before the lock, so that no other thread waits for this stream's earlier work
  const std::scoped_lock lock(survey_results_mutex());
  for (int64_t first = 0; first < std::ssize(groups); first += kSurveyedGroups) {
    const auto found = groups.subspan(first, std::min(kSurveyedGroups, std::ssize(groups) - first));
    Dense batch = weights;
    batch.data = weights.row(first * kUnitRows);
    batch.rows -= first * kUnitRows;
    launch(survey_groups, std::ssize(found) * kThreads, weights, batch,
           static_cast<GroupSurvey*>(results));
    copy(weights, found.data(), results, found.size_bytes());
  }
  finish(weights);
}

void encode(const Dense& weights, const Target& target) {
  const int64_t groups = target.layout.groups;
  if (groups * target.layout.spans() > 0) {
    launch(encode_groups, groups * kThreads, weights, weights, target);
  }
}

void decode(const Matrix& matrix, const Dense& weights) {
  const int64_t vectors = matrix.layout.groups * matrix.layout.boxes * kUnitThreads;
  launch(decode_vectors, vectors, weights, matrix, weights);
}

}  // namespace

Packer gpu_packer() { return {survey, copy, encode, finish, decode}; }

}  // namespace solgemm::internal::packed
