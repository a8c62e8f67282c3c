// cp.async. A copy's target holds NaN until something makes its thread wait for it.
#pragma once

#include <cstdint>

namespace solgemm::test::emulator {

void reset_async_copies(uint32_t threads);

// Of 4, 8 or 16 bytes. A null source gives zeros.
void start_async_copy(uint32_t target, const void* source, uint32_t bytes);

void wait_for_all_async_copies();

void arrive_after_async_copies(uint32_t barrier);

}  // namespace solgemm::test::emulator
