// What the tests' Memory needs of support/device.h.
#include "support/device.h"

#include <algorithm>

#include "support/memory.h"

namespace solgemm::test {

std::shared_ptr<uint16_t> allocate_on_device(int64_t elements) {
  return Memory(SOLGEMM_CPU).allocate(elements);
}

bool equal_on_device(const uint16_t* x, const uint16_t* y, int64_t elements) {
  return std::equal(x, x + elements, y);
}

}  // namespace solgemm::test
