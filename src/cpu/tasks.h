#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace solgemm::internal {

// How many threads are worth starting for about this many simple operations.
inline int thread_count(double operations, int64_t tasks) {
  constexpr double kOperationsPerThread = 2e6;
  static const unsigned cores = std::thread::hardware_concurrency();
  return std::max(1, static_cast<int>(std::min<double>({operations / kOperationsPerThread,
                                                        static_cast<double>(tasks),
                                                        static_cast<double>(cores)})));
}

// Calls run(thread, task), which must not throw, for every task. Thread 0 is the caller's.
template <typename Run>
void run_tasks(int threads, int64_t tasks, const Run& run) {
  std::atomic<int64_t> next_task = 0;
  const auto work = [&](int thread) {
    for (int64_t task = next_task++; task < tasks; task = next_task++) run(thread, task);
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) {
    try {
      others.emplace_back(work, thread);
    } catch (const std::exception&) {
      break;  // the threads that did start share the work
    }
  }
  work(0);
}

}  // namespace solgemm::internal
