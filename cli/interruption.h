#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace solgemm::cli {

// While it lives, Ctrl-C, SIGTERM or a hang-up calls `save` and then `report` on a thread of its
// own, and then ends the process as the signal would have. A second signal cannot cut `save` short.
// Make it before any other thread, since threads inherit which signals they take.
class OnInterruption {
 public:
  OnInterruption(std::function<void()> save, std::function<void()> report);
  OnInterruption(const OnInterruption&) = delete;
  OnInterruption& operator=(const OnInterruption&) = delete;
  ~OnInterruption();

 private:
  sigset_t signals_{};
  std::thread watcher_;
};

}  // namespace solgemm::cli
