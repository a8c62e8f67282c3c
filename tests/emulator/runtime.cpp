// The linker sends calls of the CUDA runtime here, so that the library's own launch code runs. Each
// call has ended when it returns. CMakeLists.txt takes the list of functions from this file.
#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "emulator/controls.h"
#include "emulator/launch.h"
#include "emulator/tma.h"

namespace solgemm::test::emulator {
namespace {

struct Specification {
  const char* name;
  int major;
  int sms;
  int shared_bytes;
  int memory_khz;
};

// In the order of Card. A small card's memory is as much slower as its SMs are fewer.
constexpr std::array<Specification, 4> kSpecifications{{{"NVIDIA H100", 9, 132, 232448, 2619000},
                                                        {"small Hopper", 9, 4, 232448, 79000},
                                                        {"small Ampere", 8, 3, 166912, 44000},
                                                        {"NVIDIA B200", 10, 148, 232448, 3996000}}};

constexpr int kDefaultSharedBytes = 48 << 10;
thread_local std::map<const void*, int> allowed_shared_bytes;  // by kernel

CUresult context_id(CUcontext /*context*/, unsigned long long* /*id*/) {
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult set_attribute(CUfunction kernel, CUfunction_attribute /*shared_bytes*/, int value) {
  if (value > kSpecifications.at(controls.card).shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  allowed_shared_bytes[kernel] = value;
  return CUDA_SUCCESS;
}

// The runtime knows a kernel by its address alone. Ours take one large struct by value, and the
// calling convention puts the start of a larger one in the same place.
struct alignas(CUtensorMap) Parameter {
  std::array<uint8_t, 2048> bytes;
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" {

cudaError_t __wrap_cudaGetDevice(int* device) {
  *device = controls.card;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDeviceCount(int* count) {
  *count = kSpecifications.size();
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Specification& card = kSpecifications.at(device);
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "%s", card.name);
  properties->major = card.major;
  properties->multiProcessorCount = card.sms;
  properties->sharedMemPerBlockOptin = card.shared_bytes;
  properties->memoryBusWidth = 5120;
  return cudaSuccess;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = kSpecifications.at(device).memory_khz;
  return attribute == cudaDevAttrMemoryClockRate ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t __wrap_cudaPointerGetAttributes(cudaPointerAttributes* found, const void* /*data*/) {
  *found = {};
  found->type = cudaMemoryTypeManaged;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetSymbolAddress(void** address, void* symbol) {
  *address = symbol;
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemcpy(void* target, const void* source, size_t bytes,
                              cudaMemcpyKind /*kind*/) {
  std::memcpy(target, source, bytes);
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemcpyAsync(void* target, const void* source, size_t bytes,
                                   cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return __wrap_cudaMemcpy(target, source, bytes, kind);
}

cudaError_t __wrap_cudaMemset(void* target, int byte, size_t bytes) {
  std::memset(target, byte, bytes);
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemsetAsync(void* target, int byte, size_t bytes, cudaStream_t /*stream*/) {
  return __wrap_cudaMemset(target, byte, bytes);
}

cudaError_t __wrap_cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t __wrap_cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                    unsigned /*version*/, uint64_t /*flags*/,
                                                    cudaDriverEntryPointQueryResult* /*result*/) {
  static const std::map<std::string, void*> functions = {
      {"cuTensorMapEncodeTiled", reinterpret_cast<void*>(&encode_tensor_map)},
      {"cuCtxGetId", reinterpret_cast<void*>(&context_id)},
      {"cuFuncSetAttribute", reinterpret_cast<void*>(&set_attribute)}};
  *function = functions.at(name);
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetFuncBySymbol(void** function, void* kernel) {
  *function = kernel;
  return kernel == nullptr ? cudaErrorInvalidDeviceFunction : cudaSuccess;
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, void (*kernel)(Parameter),
                                       void** arguments) {
  const void* address = reinterpret_cast<const void*>(kernel);
  const int allowed = allowed_shared_bytes.try_emplace(address, kDefaultSharedBytes).first->second;
  if (std::cmp_greater(config->dynamicSmemBytes, allowed)) return cudaErrorInvalidValue;
  Parameter parameter{};
  std::memcpy(&parameter, arguments[0], sizeof parameter);  // and some of the caller's stack
  return launch(*config, [&] {
    if (place.thread_in_cluster() == 0) controls.usage.kernels.insert(address);
    kernel(parameter);
  });
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace solgemm::test::emulator
