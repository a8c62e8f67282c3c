#include "cuda_backend.h"
#include "error.h"
#include "experts/backend.h"
#include "experts/top_k.h"
#include "formats/packed/packer.h"
#include "launch.h"

namespace solgemm::internal {
namespace {

[[noreturn]] void refuse_cuda() {
  throw Failure(SOLGEMM_UNSUPPORTED,
                "this build has no CUDA back end: rebuild it without SOLGEMM_CUDA=OFF");
}

}  // namespace

Gpu current_gpu(int64_t /*sm_limit*/) { refuse_cuda(); }

void check_on_gpu(const char* /*name*/, const void* /*data*/) { refuse_cuda(); }

packed::Packer packed::gpu_packer() { refuse_cuda(); }

const Launcher kPortableLauncher{};
const Launcher kHopperLauncher{};
const Launcher kBlackwellLauncher{};

void launch(const Problem& /*problem*/, const Plan& /*plan*/, const Gpu& /*gpu*/) { refuse_cuda(); }

void experts::launch(const Layer& /*layer*/, const LayerPlan& /*plan*/, const Gpu& /*gpu*/) {
  refuse_cuda();
}

void experts::launch(const TopK& /*top_k*/, const Gpu& /*gpu*/, void* /*stream*/) { refuse_cuda(); }

}  // namespace solgemm::internal
