#pragma once

#include <optional>
#include <string_view>

namespace solgemm::internal {

// All that a plan may know of a GPU.
struct Gpu {
  int compute_capability = 0;  // 90 for 9.0
  int sm_count = 0;
  int shared_bytes = 0;  // the most that one CTA may ask for
  double dram_bytes_per_ns = 0;
};

// "h100", "h200" or "b200", for planning without the card.
std::optional<Gpu> known_gpu(std::string_view name);

}  // namespace solgemm::internal
