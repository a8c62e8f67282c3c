#include "gpu.h"

namespace solgemm::internal {

std::optional<Gpu> known_gpu(std::string_view name) {
  constexpr int kSharedBytes = 232448;
  if (name == "h100") return Gpu{90, 132, kSharedBytes, 3352, Kernel::kHopper};
  if (name == "h200") return Gpu{90, 132, kSharedBytes, 4814, Kernel::kHopper};
  if (name == "b200") return Gpu{100, 148, kSharedBytes, 7672, Kernel::kBlackwell};
  return std::nullopt;
}

}  // namespace solgemm::internal
