// The emulated GPU's memory is the host's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "emulator/threads.h"

namespace solgemm::test::emulator {

inline void check_alignment(const void* address, size_t bytes) {
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) {
    fault("an address in global memory is misaligned");
  }
}

// One instruction's access, whose size is a power of two.
inline void load_global(void* target, const void* source, size_t bytes) {
  check_alignment(source, bytes);
  std::memcpy(target, source, bytes);
}

inline void store_global(void* target, const void* source, size_t bytes) {
  check_alignment(target, bytes);
  std::memcpy(target, source, bytes);
}

}  // namespace solgemm::test::emulator
