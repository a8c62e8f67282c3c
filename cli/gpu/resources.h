// Owners of CUDA resources.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "kernels/cuda_check.h"

namespace solgemm::cli {

using internal::check_cuda;

template <auto kRelease>
struct Releaser {
  template <typename Handle>
  void operator()(Handle handle) const {
    kRelease(handle);
  }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

template <typename Element>
using DeviceArray = std::unique_ptr<Element, Releaser<cudaFree>>;

Stream make_stream();
Event make_event();
void record(const Event& event, cudaStream_t stream);
double microseconds_between(const Event& start, const Event& end);
void synchronize(cudaStream_t stream);
int device_attribute(cudaDeviceAttr attribute);

// Throws an error that says how much was wanted and how much is free.
void* allocate_bytes(size_t bytes);

template <typename Element>
DeviceArray<Element> allocate(size_t count) {
  return DeviceArray<Element>(static_cast<Element*>(allocate_bytes(count * sizeof(Element))));
}

// For what has no size until it is made.
class GrowingBuffer {
 public:
  // What it held is lost if it has to grow.
  void* room(size_t bytes);

 private:
  DeviceArray<std::byte> memory_;
  size_t bytes_ = 0;
};

}  // namespace solgemm::cli
