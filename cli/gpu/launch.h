// Work for the GPU as callables, so that ours and the peers' are checked and timed alike.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

#include "cases/operands.h"

namespace solgemm::cli {

// Queues its work on the stream, for operands that differ from call to call.
using Launch = std::function<void(const Operands&, cudaStream_t)>;

struct Contender {
  std::string name;
  Launch launch;
};

}  // namespace solgemm::cli
