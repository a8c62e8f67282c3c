// The formats in which weights lie in memory. Each has a folder or a file here for its bytes, and
// a loader and a consumer's reader in each kernel that takes it.
#pragma once

#include <cstdint>
#include <variant>

#include "formats/packed/decode.h"

namespace solgemm::internal {

enum class WeightFormat : uint8_t { kDense, kPacked };

struct FormatTraits {
  const char* name;
  int tile_bytes;  // of 8 rows by 64 elements of K

  [[nodiscard]] constexpr double bytes_per_weight() const { return tile_bytes / (8.0 * 64); }
};

SOLGEMM_HOST_DEVICE constexpr FormatTraits traits_of(WeightFormat format) {
  return format == WeightFormat::kDense ? FormatTraits{"dense", 8 * 64 * 2}
                                        : FormatTraits{"packed", packed::kUnitBytes};
}

// Row-major 16-bit elements: the tokens, or dense weights.
struct InputMatrix {
  const void* data = nullptr;
  int64_t stride = 0;
};

// `up` is set if the call is gated, whether it gave one matrix or two.
template <typename Matrix>
struct Weights {
  Matrix first;
  Matrix up;
};

using DenseMatrices = Weights<InputMatrix>;
using PackedMatrices = Weights<packed::Matrix>;
using AnyWeights = std::variant<DenseMatrices, PackedMatrices>;

}  // namespace solgemm::internal
