#include "emulator/async_copies.h"

#include <array>
#include <cstring>
#include <vector>

#include "emulator/controls.h"
#include "emulator/global_memory.h"
#include "emulator/shared_memory.h"

namespace solgemm::test::emulator {
namespace {

struct Copy {
  uint8_t* target;
  uint32_t bytes;
  std::array<uint8_t, 16> data;
};

// All of one thread's, in the order in which it started them.
struct Copies {
  std::vector<Copy> all;
  size_t landed = 0;

  void land_until(size_t end) {
    for (; landed < end; ++landed) {
      std::memcpy(all[landed].target, all[landed].data.data(), all[landed].bytes);
    }
  }
};

std::vector<Copies> by_thread;

Copies& own_copies() { return by_thread[place.thread_in_cluster()]; }

}  // namespace

void reset_async_copies(uint32_t threads) { by_thread.assign(threads, {}); }

void start_async_copy(uint32_t target, const void* source, uint32_t bytes) {
  Copy copy{.target = shared_bytes(own(target), bytes), .bytes = bytes, .data = {}};
  if (source != nullptr) load_global(copy.data.data(), source, bytes);
  std::memset(copy.target, 0xff, bytes);
  own_copies().all.push_back(copy);
}

void wait_for_all_async_copies() {
  if (!omits(Step::kCopyWait)) own_copies().land_until(own_copies().all.size());
}

void arrive_after_async_copies(uint32_t barrier) {
  Copies& copies = own_copies();
  const size_t end = omits(Step::kCopyWait) ? 0 : copies.all.size();
  later(latency_ns(), [&copies, end, barrier = own(barrier)] {
    copies.land_until(end);
    arrive(barrier);
  });
}

}  // namespace solgemm::test::emulator
