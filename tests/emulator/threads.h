// A GPU's threads on one of the CPU's: each is a fiber, and one cluster runs at a time. Time passes
// only while all threads wait, so whatever is asynchronous happens late. Chance is seeded, so a run
// repeats exactly.
#pragma once

#include <vector_types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

namespace solgemm::test::emulator {

inline constexpr int kWarpLanes = 32;

// Of the thread that is running.
struct Place {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
  int cluster_rank = 0;
  int cluster_size = 1;
  uint32_t cluster_index = 0;

  [[nodiscard]] int lane() const { return static_cast<int>(thread.x % kWarpLanes); }
  [[nodiscard]] int warp() const { return static_cast<int>(thread.x / kWarpLanes); }
  [[nodiscard]] uint32_t thread_in_cluster() const {
    return (cluster_rank * block_size.x) + thread.x;
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a constant cannot throw
inline constinit Place place{};

// Runs `thread` in every thread of one cluster of `size` CTAs, which start at different times.
// Throws what one of them threw, or if they deadlock.
void run_cluster(dim3 grid, dim3 block, dim3 size, uint32_t index,
                 const std::function<void()>& thread);

[[noreturn]] void exit_thread();
bool cta_has_ended(uint32_t rank);

// What the hardware would fault on, or leave undefined.
[[noreturn]] void fault(const char* what);

uint32_t random_bits();
void sleep_ns(uint32_t ns);

// Now and then the thread falls behind. Some warps do so often, and by more than a copy takes.
void drift();

// What hardware does in the background. It belongs to no thread.
void later(uint32_t ns, std::function<void()> action);

struct Thread;

// Threads that sleep until something happens.
class Waiters {
 public:
  void wait();
  void wake();
  [[nodiscard]] int count() const { return static_cast<int>(threads_.size()); }

 private:
  std::vector<Thread*> threads_;
};

// An instruction of a whole warp: the last lane to come runs it, on every lane's operands. Between
// two of these a lane runs on its own, as far as it can.
using Lanes = std::array<void*, kWarpLanes>;
void with_whole_warp(void (*instruction)(const Lanes&), void* operands = nullptr);

template <typename Operands>
Operands& operands_of(const Lanes& lanes, int lane) {
  if (lanes[lane] == nullptr) fault("an instruction needs the operands of a lane that has exited");
  return *static_cast<Operands*>(lanes[lane]);
}

// All of these are by whole warps.
void sync_warp();
bool elect_one();
uint32_t shuffle(uint32_t value, uint32_t source_lane);
uint32_t lanes_with(uint32_t value, uint32_t wanted);  // as a mask
void sync_named_barrier(int barrier, int threads);
void arrive_on_named_barrier(int barrier, int threads);
void arrive_on_cluster_barrier();
void wait_on_cluster_barrier();

}  // namespace solgemm::test::emulator
