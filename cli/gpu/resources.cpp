#include "gpu/resources.h"

#include <fmt/core.h>

#include <stdexcept>

namespace solgemm::cli {

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream), "creating a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreate(&event), "creating an event");
  return Event(event);
}

void record(const Event& event, cudaStream_t stream) {
  check_cuda(cudaEventRecord(event.get(), stream), "recording an event");
}

double microseconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check_cuda(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "reading an event");
  return 1e3 * milliseconds;
}

void synchronize(cudaStream_t stream) {
  check_cuda(cudaStreamSynchronize(stream), "waiting for the GPU");
}

int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "asking what the GPU is");
  return value;
}

void* allocate_bytes(size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  const cudaError_t error = cudaMalloc(&memory, bytes);
  if (error == cudaErrorMemoryAllocation) {
    size_t free = 0;
    size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "allocating GPU memory");
    throw std::runtime_error(
        fmt::format("too little GPU memory: {} MiB more are needed, and {} of {} MiB are free",
                    bytes >> 20, free >> 20, total >> 20));
  }
  check_cuda(error, "allocating GPU memory");
  return memory;
}

void* GrowingBuffer::room(size_t bytes) {
  if (bytes > bytes_) {
    memory_.reset();
    memory_ = allocate<std::byte>(bytes);
    bytes_ = bytes;
  }
  return memory_.get();
}

}  // namespace solgemm::cli
