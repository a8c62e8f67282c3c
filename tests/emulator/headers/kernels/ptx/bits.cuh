// The twin of the library's header of this name, which says what each instruction does.
#pragma once

#include <cstdint>

namespace solgemm::internal::ptx {

// Two NaNs, which show if they reach a result.
inline uint32_t any_bits() { return ~0U; }

}  // namespace solgemm::internal::ptx
