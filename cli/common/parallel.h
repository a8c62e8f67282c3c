#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace solgemm::common {

// Calls `body` for 0 to count - 1 on every core, or on this thread alone if that is not worth it.
inline void parallel_for(int64_t count, bool worth_threads,
                         const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) body(i);
  };
  const unsigned threads = worth_threads ? std::min(std::thread::hardware_concurrency(), 16U) : 1;
  std::vector<std::future<void>> others;
  for (unsigned i = 1; i < threads; ++i) others.push_back(std::async(std::launch::async, work));
  work();
  for (auto& other : others) other.get();
}

}  // namespace solgemm::common
