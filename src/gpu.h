#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

namespace solgemm::internal {

enum class Kernel : uint8_t { kPortable, kHopper, kBlackwell };

// FLOP a clock of one SM, in 16-bit types. Only the tuned kernels' planners read it.
inline constexpr int kHopperTensorRate = 4096;

// All that a plan may know of a GPU.
struct Gpu {
  int compute_capability = 0;  // 90 for 9.0
  int sm_count = 0;
  int shared_bytes = 0;  // the most that one CTA may ask for
  double dram_bytes_per_ns = 0;
  Kernel tuned_kernel = Kernel::kPortable;  // for a real device, only if this build has it
  int withheld_sms = 0;  // by a limit, and so not in sm_count. Other kernels may hold them.
  int tensor_rate = kHopperTensorRate;

  auto operator<=>(const Gpu&) const = default;
};

// Of the card of this name, as the driver gives it. Nothing else tells an H20 from an H100.
int tensor_rate_of(int compute_capability, std::string_view name);

// "h20", "h100", "h200" or "b200", for planning without the card.
std::optional<Gpu> known_gpu(std::string_view name);

}  // namespace solgemm::internal
