#include "support/memory.h"

#include <algorithm>

#ifdef SOLGEMM_WITH_CUDA
#include "support/device.h"
#endif

namespace solgemm::test {

std::shared_ptr<uint16_t> Memory::allocate(int64_t elements) const {
#ifdef SOLGEMM_WITH_CUDA
  if (backend_ == SOLGEMM_CUDA) return allocate_on_device(elements);
#endif
  return {new uint16_t[elements], std::default_delete<uint16_t[]>()};
}

void Memory::copy(uint16_t* target, const uint16_t* source, int64_t elements) const {
  if (elements == 0) return;
#ifdef SOLGEMM_WITH_CUDA
  if (backend_ == SOLGEMM_CUDA) {
    alone([&] { return cudaMemcpy(target, source, 2 * elements, cudaMemcpyDefault); });
    return;
  }
#endif
  std::copy_n(source, elements, target);
}

void Memory::fill_with_nan(uint16_t* target, int64_t elements) const {
#ifdef SOLGEMM_WITH_CUDA
  if (backend_ == SOLGEMM_CUDA) {
    alone([&] { return cudaMemset(target, 0xff, 2 * elements); });
    return;
  }
#endif
  std::fill_n(target, elements, 0xffff);
}

bool Memory::equal(const uint16_t* x, const uint16_t* y, int64_t elements) const {
#ifdef SOLGEMM_WITH_CUDA
  if (backend_ == SOLGEMM_CUDA) return equal_on_device(x, y, elements);
#endif
  return std::equal(x, x + elements, y);
}

}  // namespace solgemm::test
