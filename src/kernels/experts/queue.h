#pragma once

#include "kernels/cuda_check.h"

namespace solgemm::internal::experts {

// A kernel with its argument, ready to be queued.
template <typename Params>
struct Launch {
  const void* kernel;
  int ctas;
  int threads;
  int shared_bytes;
  Params params;

  void queue(void* stream, bool overlaps) {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{.gridDim = dim3(ctas),
                                    .blockDim = dim3(threads),
                                    .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                    .stream = static_cast<cudaStream_t>(stream),
                                    .attrs = &overlap,
                                    .numAttrs = overlaps ? 1U : 0U};
    void* argument = &params;
    check_cuda(cudaLaunchKernelExC(&config, kernel, &argument), "launching the experts' kernels");
  }
};

}  // namespace solgemm::internal::experts
