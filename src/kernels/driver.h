// The driver's functions are looked up at run time, so that the library loads where there is none.
#pragma once

#include <cudaTypedefs.h>

#include <string>

#include "kernels/cuda_check.h"

namespace solgemm::internal {

template <typename Pointer>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name) : name_(name) {
    constexpr unsigned kInterfaceVersion = 12000;
    void* function = nullptr;
    check_cuda(
        cudaGetDriverEntryPointByVersion(name, &function, kInterfaceVersion, cudaEnableDefault),
        "looking up a function of the driver");
    if (function == nullptr)
      throw Failure(SOLGEMM_NO_DEVICE, std::string("the NVIDIA driver has no ") + name);
    function_ = reinterpret_cast<Pointer>(function);
  }

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    const CUresult result = function_(arguments...);
    if (result == CUDA_SUCCESS) return;
    throw Failure(SOLGEMM_CUDA_ERROR, name_ + (" failed with error " + std::to_string(result)));
  }

  template <typename... Arguments>
  [[nodiscard]] bool succeeds(Arguments... arguments) const {
    return function_(arguments...) == CUDA_SUCCESS;
  }

 private:
  const char* name_;
  Pointer function_;
};

}  // namespace solgemm::internal
