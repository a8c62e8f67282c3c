#include "emulator/shared_memory.h"

#include <array>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "emulator/controls.h"

namespace solgemm::test::emulator {
namespace {

struct Barrier {
  int arrivals = 0;
  int pending_arrivals = 0;
  int64_t pending_bytes = 0;
  uint32_t phase = 0;
  Waiters waiting;

  void count_bytes(int64_t bytes) {
    pending_bytes += bytes;
    if (pending_arrivals > 0 || pending_bytes != 0) return;
    pending_arrivals = arrivals;
    ++phase;
    waiting.wake();
  }
};

// What a barrier's 8 bytes of shared memory hold, so that a stray write to them shows.
struct Handle {
  static constexpr uint32_t kMark = 0xba221e25;
  uint32_t mark;
  uint32_t index;
};

struct ThreadHistory {
  uint32_t polled_barrier = 0;
  int failed_polls = 0;
  bool has_sent = false;
};

uint32_t cluster_ctas = 0;
uint32_t cta_bytes = 0;
std::vector<uint8_t> memory;
std::deque<Barrier> barriers;  // NOLINT(bugprone-throwing-static-initialization): a test's
std::vector<ThreadHistory> histories;

ThreadHistory& own_history() { return histories[place.thread_in_cluster()]; }

Handle& handle_at(uint32_t address) {
  return *reinterpret_cast<Handle*>(shared_bytes(address, sizeof(Handle)));
}

Barrier& barrier_at(uint32_t address) {
  const Handle handle = handle_at(address);
  if (handle.mark != Handle::kMark) fault("a barrier is not yet set up, or was overwritten");
  if (cta_has_ended(address >> kRankShift)) fault("a barrier's CTA has ended");
  return barriers.at(handle.index);
}

}  // namespace

void reset_shared_memory(uint32_t ctas, uint32_t bytes) {
  constexpr size_t kMostThreads = 1024;
  cluster_ctas = ctas;
  cta_bytes = bytes;
  memory.assign(size_t{ctas} * bytes, 0xff);
  barriers.clear();
  histories.assign(ctas * kMostThreads, {});
}

uint32_t own(uint32_t address) {
  if (address != in_cta(address, place.cluster_rank)) {
    fault("an instruction for a CTA's own shared memory names another's");
  }
  return address;
}

uint8_t* shared_bytes(uint32_t address, uint32_t size) {
  const uint32_t rank = address >> kRankShift;
  const uint32_t offset = in_cta(address, 0) - kSharedStart;
  if (rank >= cluster_ctas || uint64_t{offset} + size > cta_bytes) {
    fault("an address is outside shared memory");
  }
  if ((address & (size - 1)) != 0) fault("an address in shared memory is misaligned");
  return &memory[(size_t{rank} * cta_bytes) + offset];
}

void init_barrier(uint32_t barrier, int arrivals) {
  Handle& handle = handle_at(own(barrier));
  if (handle.mark == Handle::kMark) fault("a barrier is set up twice");
  handle = {Handle::kMark, static_cast<uint32_t>(barriers.size())};
  barriers.push_back({.arrivals = arrivals, .pending_arrivals = arrivals, .waiting = {}});
}

void arrive(uint32_t barrier, uint32_t expected_bytes) {
  Barrier& state = barrier_at(barrier);
  if (state.pending_arrivals == 0) fault("a barrier got more arrivals than it counts");
  --state.pending_arrivals;
  state.count_bytes(expected_bytes);
}

void complete_bytes(uint32_t barrier, uint32_t bytes) {
  barrier_at(barrier).count_bytes(-int64_t{bytes});
}

bool phase_is_over(uint32_t barrier, uint32_t parity) {
  return barrier_at(own(barrier)).phase % 2 != parity || omits(Step::kBarrierWait);
}

void wait_barrier(uint32_t barrier, uint32_t parity) {
  if (omits(Step::kExchangeWait) && own_history().has_sent) return;
  while (!phase_is_over(barrier, parity)) barrier_at(barrier).waiting.wait();
}

bool poll_barrier(uint32_t barrier, uint32_t parity) {
  ThreadHistory& history = own_history();
  if (std::exchange(history.polled_barrier, barrier) != barrier) history.failed_polls = 0;
  if (!phase_is_over(barrier, parity) && ++history.failed_polls < 3) return false;
  wait_barrier(barrier, parity);
  history.failed_polls = 0;
  return true;
}

void send_vector(uint32_t target, uint32_t barrier, const void* source) {
  if (target >> kRankShift != barrier >> kRankShift) {
    fault("a vector and its barrier go to different CTAs");
  }
  own_history().has_sent = true;
  ++controls.usage.remote_stores;
  std::array<uint8_t, 16> vector{};
  std::memcpy(vector.data(), source, vector.size());
  later(latency_ns(), [=] {
    std::memcpy(shared_bytes(target, vector.size()), vector.data(), vector.size());
    complete_bytes(barrier, vector.size());
  });
}

}  // namespace solgemm::test::emulator
