// What the GPU tests need of CUDA besides the library.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

namespace solgemm::test {

inline void require(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Runs one CUDA call with nothing else on the GPU.
template <typename Call>
void alone(const Call& call) {
  require(cudaDeviceSynchronize());
  require(call());
  require(cudaDeviceSynchronize());
}

std::shared_ptr<uint16_t> allocate_on_device(int64_t elements);

bool equal_on_device(const uint16_t* x, const uint16_t* y, int64_t elements);

// Queues a kernel that lets a dependent launch begin at once, then dawdles before it copies, so
// that a successor that does not wait for it is found out.
void copy_late(uint16_t* target, const uint16_t* source, int64_t elements, cudaStream_t stream);

// Runs `action` while a kernel on `stream` holds two thirds of the SMs. Returns false if the
// action took so long that the kernel had to give them up.
bool finishes_with_most_sms_held(cudaStream_t stream, const std::function<void()>& action);

}  // namespace solgemm::test
