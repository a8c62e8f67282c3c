#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace solgemm::cli {

// CUPTI's record of what the GPU ran. A process may have one at a time.
class ActivityTrace {
 public:
  // A stretch of the host's time, by now().
  struct Window {
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  // The GPU work that was launched in a window.
  struct Span {
    double microseconds = 0;  // from the first activity's start to the last one's end
    std::vector<std::string> activities;
  };

  // Throws if CUPTI is missing or refuses.
  ActivityTrace();
  ActivityTrace(const ActivityTrace&) = delete;
  ActivityTrace& operator=(const ActivityTrace&) = delete;
  ~ActivityTrace();

  [[nodiscard]] uint64_t now() const;

  // Call it with the GPU idle and the windows in order. Forgets all that was recorded so far, and
  // throws if a window has no activity.
  [[nodiscard]] std::vector<Span> take_spans(std::span<const Window> windows) const;
};

}  // namespace solgemm::cli
