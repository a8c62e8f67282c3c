#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace solgemm::cli {

// CUPTI records what the GPU runs while one of these lives. A process may have one at a time.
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
  ~ActivityTrace();  // NOLINT(performance-trivially-destructible): only in a build without CUPTI

  [[nodiscard]] static uint64_t now();

  // Call it with the GPU idle and the windows in order. Forgets all that was recorded so far, and
  // throws if a window has no activity.
  [[nodiscard]] static std::vector<Span> take_spans(std::span<const Window> windows);
};

}  // namespace solgemm::cli
