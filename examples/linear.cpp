// A tiny linear layer in bf16, on the GPU if there is one.
#include <cstdint>
#include <cstring>
#include <iostream>
#include <solgemm/solgemm.hpp>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime.h>
#endif

namespace {

// bf16 is the upper half of a float; these values lose nothing.
std::vector<uint16_t> to_bf16(const std::vector<float>& values) {
  std::vector<uint16_t> halves;
  for (const float value : values) {
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    halves.push_back(bits >> 16);
  }
  return halves;
}

float to_float(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16;
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// `memory` holds x [2, 3], the weight [2, 3], and room for y [2, 2].
void run_layer(uint16_t* memory, solgemm_backend backend) {
  const solgemm::Input x{memory, 2, 3};
  const solgemm::Input weight{memory + 6, 2, 3};
  const solgemm::Output y{memory + 12, 2, 2};
  solgemm::linear(x, weight, y, {backend, SOLGEMM_BF16});
}

bool run_on_gpu([[maybe_unused]] std::vector<uint16_t>& host) {
#ifdef WITH_CUDA
  const size_t bytes = host.size() * sizeof(uint16_t);
  uint16_t* device = nullptr;
  if (cudaMalloc(&device, bytes) != cudaSuccess) return false;
  cudaMemcpy(device, host.data(), bytes, cudaMemcpyHostToDevice);
  run_layer(device, SOLGEMM_CUDA);
  const cudaError_t copied = cudaMemcpy(host.data(), device, bytes, cudaMemcpyDeviceToHost);
  cudaFree(device);
  return copied == cudaSuccess;
#else
  return false;
#endif
}

}  // namespace

int main() try {
  std::vector<uint16_t> host = to_bf16({1, 2, 3, 4, 5, 6, /* weight */ 1, 0, 1, 0, 1, 0,
                                        /* y */ 0, 0, 0, 0});
  const bool on_gpu = run_on_gpu(host);
  if (!on_gpu) run_layer(host.data(), SOLGEMM_CPU);
  std::cout << "solgemm " << solgemm_version() << " on the " << (on_gpu ? "GPU" : "CPU") << '\n'
            << to_float(host[12]) << ' ' << to_float(host[13]) << '\n'
            << to_float(host[14]) << ' ' << to_float(host[15]) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
