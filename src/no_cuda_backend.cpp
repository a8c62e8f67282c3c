#include "cuda_backend.h"
#include "error.h"

namespace solgemm::internal {
namespace {

[[noreturn]] void refuse() {
  throw Failure(SOLGEMM_UNSUPPORTED, "this build has no CUDA back end: rebuild it with CUDA 13");
}

}  // namespace

Gpu current_gpu() { refuse(); }

void launch(const Problem& /*problem*/, const Plan& /*plan*/, const Gpu& /*gpu*/) { refuse(); }

}  // namespace solgemm::internal
