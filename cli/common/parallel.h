#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>

#include "cpu/tasks.h"

namespace solgemm::common {

// Calls `body` for 0 to count - 1 on up to 16 cores, or on this thread alone if that is not worth
// it. Unlike the library's own tasks, `body` may throw.
inline void parallel_for(int64_t count, bool worth_threads,
                         const std::function<void(int64_t)>& body) {
  const unsigned threads = worth_threads ? std::min(std::thread::hardware_concurrency(), 16U) : 1;
  std::exception_ptr failure;
  std::once_flag failed;
  internal::run_tasks(static_cast<int>(threads), count, [&](int /*thread*/, int64_t i) {
    try {
      body(i);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace solgemm::common
