#include "kernels/shared_memory.h"

#include <optional>
#include <unordered_map>

#include "kernels/driver.h"

namespace solgemm::internal {
namespace {

// Nothing, on a thread that has none yet. No two contexts of a process have the same.
std::optional<unsigned long long> current_context() {
  static const DriverFunction<PFN_cuCtxGetId_v12000> get_id("cuCtxGetId");
  unsigned long long id = 0;
  return get_id.succeeds(nullptr, &id) ? std::optional(id) : std::nullopt;
}

}  // namespace

// The limit belongs to a context, and those come and go unseen.
void allow_shared_memory(const void* kernel, int bytes) {
  thread_local std::unordered_map<const void*, std::optional<unsigned long long>> allowed_in;
  std::optional<unsigned long long>& context = allowed_in[kernel];
  if (context && context == current_context()) return;
  cudaFunction_t function = nullptr;
  check_cuda(cudaGetFuncBySymbol(&function, kernel), "loading the kernel");
  // Through the driver, because cudaFuncSetAttribute clears the caller's pending error.
  static const DriverFunction<PFN_cuFuncSetAttribute_v9000> set_attribute("cuFuncSetAttribute");
  set_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  context = current_context();
}

}  // namespace solgemm::internal
