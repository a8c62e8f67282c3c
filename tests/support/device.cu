#include "support/device.h"

#include <algorithm>
#include <cuda/ptx>
#include <memory>
#include <new>

namespace solgemm::test {
namespace {

constexpr int64_t kLateCycles = 500'000;
constexpr int64_t kPatienceCycles = 5'000'000'000;

__device__ bool differs;

__global__ void compare(const uint16_t* x, const uint16_t* y, int64_t elements) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < elements; i += threads) {
    if (x[i] != y[i]) differs = true;
  }
}

__global__ void dawdle_and_copy(uint16_t* target, const uint16_t* source, int64_t elements) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  const int64_t start = clock64();
  while (clock64() - start < kLateCycles) __nanosleep(1000);
  for (int64_t i = threadIdx.x; i < elements; i += blockDim.x) target[i] = source[i];
}

// In pinned host memory.
struct Signals {
  volatile bool holding;
  volatile bool released;
  volatile bool timed_out;
};

__device__ unsigned holders_started;

// One CTA fills an SM. Once all have theirs, those on the first third leave.
__global__ void hold_sms(Signals* signals) {
  const int64_t start = clock64();
  const auto wait_until = [&](const auto& condition) {
    while (!condition() && clock64() - start < kPatienceCycles) __nanosleep(1000);
    if (!condition()) signals->timed_out = true;
  };
  atomicAdd(&holders_started, 1);
  wait_until([] { return atomicAdd(&holders_started, 0) == gridDim.x; });
  signals->holding = true;
  if (cuda::ptx::get_sreg_smid() >= gridDim.x / 3) wait_until([&] { return signals->released; });
}

int current_device() {
  int device = 0;
  require(cudaGetDevice(&device));
  return device;
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, which, current_device()));
  return value;
}

}  // namespace

// From the pool: thousands of cases would spend most of their time in cudaMalloc and cudaFree.
std::shared_ptr<uint16_t> allocate_on_device(int64_t elements) {
  cudaMemPool_t pool = nullptr;
  uint64_t kept_bytes = uint64_t{1} << 30;
  require(cudaDeviceGetDefaultMemPool(&pool, current_device()));
  require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  void* data = nullptr;
  alone([&] { return cudaMallocAsync(&data, 2 * std::max<int64_t>(elements, 1), nullptr); });
  return {static_cast<uint16_t*>(data), [](uint16_t* block) {
            cudaDeviceSynchronize();
            cudaFreeAsync(block, nullptr);
          }};
}

bool equal_on_device(const uint16_t* x, const uint16_t* y, int64_t elements) {
  bool found = false;
  alone([&] { return cudaMemcpyToSymbol(differs, &found, sizeof found); });
  compare<<<1024, 256>>>(x, y, elements);
  require(cudaGetLastError());
  require(cudaMemcpyFromSymbol(&found, differs, sizeof found));
  return !found;
}

void copy_late(uint16_t* target, const uint16_t* source, int64_t elements, cudaStream_t stream) {
  dawdle_and_copy<<<1, 1024, 0, stream>>>(target, source, elements);
  require(cudaGetLastError());
}

bool finishes_with_most_sms_held(cudaStream_t stream, const std::function<void()>& action) {
  void* pinned = nullptr;
  require(cudaMallocHost(&pinned, sizeof(Signals)));
  const std::shared_ptr<Signals> signals(new (pinned) Signals{}, cudaFreeHost);
  const unsigned none = 0;
  alone([&] { return cudaMemcpyToSymbol(holders_started, &none, sizeof none); });

  const int shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  require(
      cudaFuncSetAttribute(hold_sms, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  hold_sms<<<attribute(cudaDevAttrMultiProcessorCount), 1, shared_bytes, stream>>>(signals.get());
  require(cudaGetLastError());
  while (!signals->holding && cudaStreamQuery(stream) == cudaErrorNotReady) {
    cudaGetLastError();  // "not ready" is no error to leave behind
  }
  action();
  signals->released = true;
  require(cudaStreamSynchronize(stream));
  return !signals->timed_out;
}

}  // namespace solgemm::test
