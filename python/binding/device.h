// Where a call of the library runs, and how its failure reaches PyTorch.
#pragma once

#include <dlfcn.h>
#include <torch/csrc/stable/accelerator.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "operand.h"
#include "solgemm/solgemm.h"

namespace solgemm::binding {

// By a GPU's number: whether its tuned kernels have failed their check.
inline std::array<std::atomic<bool>, 128> uses_portable{};

// Makes an operand's device the current one while it lives.
class CurrentDevice {
 public:
  explicit CurrentDevice(const Operand& operand) {
    if (!operand.on_cuda()) return;
    guard_.emplace(operand.device_index());
    stream_ = current_stream(operand.device_index());
    if (uses_portable.at(operand.device_index())) plan_ = "portable";
  }

  [[nodiscard]] solgemm_backend backend() const { return guard_ ? SOLGEMM_CUDA : SOLGEMM_CPU; }
  [[nodiscard]] void* stream() const { return stream_; }
  [[nodiscard]] const char* plan() const { return plan_; }

 private:
  // Looked up at run time, so that the binding also loads into a PyTorch that has no CUDA.
  static void* current_stream(int32_t device_index) {
    using Getter = AOTITorchError (*)(int32_t, void**);
    static const auto getter = reinterpret_cast<Getter>(dlsym(
        dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
    void* stream = nullptr;
    if (getter == nullptr || getter(device_index, &stream) != TORCH_SUCCESS) {
      throw std::runtime_error(
          "solgemm: this PyTorch has no CUDA stream to give; install a build for NVIDIA GPUs");
    }
    return stream;
  }

  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  void* stream_ = nullptr;
  const char* plan_ = nullptr;
};

// `names` translates the C API's names of the arguments.
[[noreturn]] inline void raise(solgemm_status status, const char* cause, const char* names = "") {
  std::string message = std::string("solgemm: ") + cause;
  if (status == SOLGEMM_INVALID_ARGUMENT) {
    if (!message.starts_with("solgemm: SOLGEMM_")) message += names;  // not for a variable
  } else if (status == SOLGEMM_UNSUPPORTED || status == SOLGEMM_NO_DEVICE) {
    message +=
        ". CUDA tensors need solgemm as a plain `pip install .` builds it, a driver for CUDA 13 "
        "and a GPU of compute capability 8.0 or later; otherwise use torch.nn.functional.linear";
  }
  throw std::runtime_error(message);
}

inline void check(solgemm_status status, const char* names = "") {
  if (status != SOLGEMM_OK) raise(status, solgemm_last_error(), names);
}

}  // namespace solgemm::binding
