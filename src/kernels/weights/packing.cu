// Packing and unpacking on any GPU.
#include <algorithm>
#include <array>
#include <mutex>

#include "formats/packed/packer.h"
#include "kernels/cuda_check.h"

namespace solgemm::internal::packed {
namespace {

constexpr int kWarps = kListGroups;
constexpr int kThreads = kWarps * kLanes;
constexpr uint32_t kAllLanes = ~0U;

__device__ int lane() { return static_cast<int>(threadIdx.x % kLanes); }
__device__ int64_t first_thread() { return (int64_t{blockIdx.x} * kThreads) + threadIdx.x; }
__device__ int64_t all_threads() { return int64_t{gridDim.x} * kThreads; }

// A warp for each row.
__global__ void survey_rows(const Dense weights, uint8_t* bases, uint32_t* lengths) {
  using Count = uint64_t;
  __shared__ Count all_counts[kWarps][kMagnitudes];
  Count* counts = all_counts[threadIdx.x / kLanes];
  const int64_t spans = weights.layout().spans();
  for (int64_t row = first_thread() / kLanes; row < weights.rows; row += all_threads() / kLanes) {
    const uint16_t* values = weights.row(row);
    for (int i = lane(); i < kMagnitudes; i += kLanes) counts[i] = 0;
    __syncwarp();
    for (int64_t first = 0; first < weights.columns; first += kLanes) {
      // Most lanes meet the same few magnitudes, so the first of each counts for the others.
      const bool inside = first + lane() < weights.columns;
      const uint32_t magnitude = inside ? magnitude_of(values[first + lane()]) : kMagnitudes;
      const uint32_t alike = __match_any_sync(kAllLanes, magnitude);
      if (inside && lane() == __ffs(alike) - 1) counts[magnitude] += __popc(alike);
      __syncwarp();
    }
    const uint8_t base = best_base(counts);
    __syncwarp();
    if (lane() == 0) bases[row] = base;
    for (int64_t span = 0; span < spans; ++span) {
      const int64_t end = min(weights.columns, (span + 1) * kSpanColumns);
      uint32_t found = 0;
      for (int64_t column = (span * kSpanColumns) + lane(); column < end; column += kLanes) {
        found += is_exception(values[column], base) ? 1 : 0;
      }
      if (found > 0) atomicAdd(&lengths[(row / kListRows * spans) + span], found);
    }
  }
}

// The sum over this lane and those below it.
__device__ uint32_t running_total(uint32_t value) {
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const uint32_t below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane() >= distance) value += below;
  }
  return value;
}

// A CTA for each list, and a warp for each of its groups. The buffer already has its index.
__global__ void encode_lists(const Dense weights, uint8_t* buffer, uint32_t* exceptions) {
  __shared__ uint32_t counts[kWarps];
  const Layout layout = weights.layout();
  const auto* starts = reinterpret_cast<const uint32_t*>(buffer + layout.starts());
  const int warp = static_cast<int>(threadIdx.x / kLanes);
  for (int64_t list = blockIdx.x; list < layout.lists(); list += gridDim.x) {
    const int64_t group = (list / layout.spans() * kListGroups) + warp;
    const int64_t first_box = list % layout.spans() * kSpanBoxes;
    const uint32_t end = starts[list + 1];
    uint32_t next = starts[list];
    for (int64_t box = first_box; box < min(layout.boxes, first_box + kSpanBoxes); ++box) {
      const LaneEncoder encoder(weights, buffer + layout.bases(), group, box, lane());
      if (group < layout.groups) encoder.write_unit(buffer + layout.unit(group, box));
      const uint32_t own = __popc(encoder.exceptions());
      const uint32_t so_far = running_total(own);
      if (lane() == kLanes - 1) counts[warp] = so_far;
      __syncthreads();
      for (int other = 0; other < kWarps; ++other) {
        if (other == warp) encoder.write_exceptions(exceptions, next + so_far - own, end);
        next += counts[other];
      }
      __syncthreads();
    }
  }
}

constexpr int kRowVectors = kUnitColumns / Vector::kWeights;
constexpr int kUnitVectors = kUnitRows * kRowVectors;

// A thread for each vector, in the buffer's order.
__global__ void decode_vectors(const Matrix matrix, const Dense weights) {
  const Layout& layout = matrix.layout;
  for (int64_t i = first_thread(); i < layout.groups * layout.boxes * kUnitVectors;
       i += all_threads()) {
    const int64_t unit = i / kUnitVectors;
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

void copy(void* target, const void* source, size_t bytes, const Dense& weights) {
  check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_of(weights)),
             "copying a packed buffer's index");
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

// The survey's results pass through here, because freeing device memory waits for every stream.
constexpr int64_t kSurveyBytes = 256 << 10;
__device__ uint32_t survey_results[kSurveyBytes / sizeof(uint32_t)];

std::mutex& survey_results_mutex() {
  static std::array<std::mutex, 16> of_devices;
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  return of_devices.at(device % of_devices.size());
}

void survey(const Dense& weights, Index& index) {
  refuse_capture(weights);
  const int64_t spans = weights.layout().spans();
  const int64_t batch_rows = kSurveyBytes / (kListRows + (4 * spans)) * kListRows;
  if (batch_rows == 0) throw Failure(SOLGEMM_UNSUPPORTED, "columns is too large to pack on a GPU");
  void* results = nullptr;
  check_cuda(cudaGetSymbolAddress(&results, survey_results), "loading the packing kernels");
  auto* bases = static_cast<uint8_t*>(results);
  auto* lengths = reinterpret_cast<uint32_t*>(bases + batch_rows);
  finish(weights);  // before the lock, so that no other thread waits for this stream's earlier work
  const std::scoped_lock lock(survey_results_mutex());
  for (int64_t first = 0; first < weights.rows; first += batch_rows) {
    Dense batch = weights;
    batch.data = weights.row(first);
    batch.rows = std::min(batch_rows, weights.rows - first);
    const auto found = index.starts().subspan(first / kListRows * spans, batch.layout().lists());
    copy(lengths, found.data(), found.size_bytes(), weights);  // zeros
    launch(survey_rows, batch.rows * kLanes, weights, batch, bases, lengths);
    copy(index.bases() + first, bases, batch.rows, weights);
    copy(found.data(), lengths, found.size_bytes(), weights);
  }
  finish(weights);
}

void encode(const Dense& weights, Index& index, uint8_t* buffer, uint32_t* exceptions) {
  refuse_capture(weights);
  const Layout layout = weights.layout();
  copy(buffer + layout.header(), index.words().data(), index.words().size_bytes(), weights);
  if (layout.lists() > 0) {
    launch(encode_lists, layout.lists() * kThreads, weights, weights, buffer, exceptions);
  }
  finish(weights);
}

void decode(const Matrix& matrix, const Dense& weights) {
  const int64_t vectors = matrix.layout.groups * matrix.layout.boxes * kUnitVectors;
  launch(decode_vectors, vectors, weights, matrix, weights);
}

}  // namespace

Packer gpu_packer() { return {survey, encode, decode}; }

}  // namespace solgemm::internal::packed
