// Every tile that the portable kernel can run, and a model of how fast. The constants are
// nanoseconds on an H100, fitted to timings of every tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "plan/portable/geometry.h"
#include "plan/smooth_max.h"

namespace solgemm::internal::portable {

// How dense rows reach shared memory.
enum class Copies : uint8_t { kChunks, kHalves, kShifted };

struct Option {
  Geometry geometry{};
  int stages = 0;
  // Eighth powers of the times for 16 of K.
  double tensor_cores = 0;
  double other_limits = 0;

  Option() = default;

  constexpr Option(const Geometry& tile, Copies copies) : geometry(tile), stages(stages_of(tile)) {
    if (stages < 2) return;
    const Variant& warp = tile.warp;
    const double steps = static_cast<double>(warp.depth) / kFragment;
    const double strips = static_cast<double>(warp.rows) / kFragment;
    const int on_a_scheduler = ceil_div(tile.consumers(), 4);
    const double mmas = 3.6 * strips * warp.tokens / kGroup;
    const double one_warp =
        mmas + (warp.format == WeightFormat::kPacked ? 36 * strips : 0) + (120 / steps);
    // Unaligned rows pass through L1, which is the same memory.
    const int fills = (copies == Copies::kChunks ? 1 : 3) * (tile.rows + tile.tokens);
    const double shared_memory = 0.135 * ((tile.consumers() * (warp.rows + warp.tokens)) + fills);
    const double latency = 720 / steps / (stages - 1);
    tensor_cores = eighth_power(on_a_scheduler * mmas);
    other_limits = eighth_power(on_a_scheduler > 1 ? 1.4 * one_warp : one_warp) +
                   eighth_power(shared_memory) + eighth_power(latency) +
                   eighth_power(producer_ns(tile, copies) / steps);
  }

 private:
  // Masks wait behind the packed weights that are on their way, so those rings are short.
  static constexpr int stages_of(const Geometry& tile) {
    const bool is_packed = tile.warp.format == WeightFormat::kPacked;
    if (is_packed && StageMasks::of(tile.masked_tile(), 1).slots > StageMasks::kMostSlots) return 0;
    const int fitting = (kMostSharedBytes - kRingBarrierBytes) / tile.stage_bytes();
    const int wanted = std::max(3, 40 * 1024 / (tile.copied_bytes() - tile.token_bytes()));
    return std::min({fitting, kMostStages, is_packed ? wanted : kMostStages});
  }

  // For a stage. An unaligned line drags in a part of its neighbours.
  static constexpr double producer_ns(const Geometry& tile, Copies copies) {
    if (copies == Copies::kChunks) return 0;
    const double bytes = tile.copied_bytes() * (1 + (22.0 / tile.warp.depth));
    if (copies == Copies::kHalves) return bytes / 60;
    return bytes / (tile.producers(false) == 2 ? 25 : 18);
  }
};

// The tiles for one kind of call, each with its fastest variant, by ascending tokens.
class Menu {
 public:
  constexpr Menu(WeightFormat format, bool in_parts, Copies copies) {
    for (const Variant& warp : kVariants) {
      if (warp.format != format || (in_parts && !warp.splits_k)) continue;
      for (int down = 1; down <= kMostConsumers; ++down) {
        for (int across = 1; down * across <= kMostConsumers; ++across) {
          offer({{warp, down * warp.rows, across * warp.tokens}, copies});
        }
      }
    }
    std::ranges::sort(options_.begin(), options_.begin() + count_, {}, [](const Option& option) {
      return std::pair{option.geometry.tokens, option.geometry.rows};
    });
  }

  [[nodiscard]] constexpr const Option* begin() const { return options_.data(); }
  [[nodiscard]] constexpr const Option* end() const { return options_.data() + count_; }

  // end() if there is none.
  [[nodiscard]] constexpr const Option* find(int rows, int tokens) const {
    return std::ranges::find_if(begin(), end(), [=](const Option& option) {
      return option.geometry.rows == rows && option.geometry.tokens == tokens;
    });
  }

 private:
  constexpr void offer(const Option& option) {
    if (option.stages < 2) return;
    const auto place = find(option.geometry.rows, option.geometry.tokens) - begin();
    Option& held = options_.at(place);
    if (place == count_) {
      ++count_;
    } else if (held.tensor_cores + held.other_limits <= option.tensor_cores + option.other_limits) {
      return;
    }
    held = option;
  }

  std::array<Option, 96> options_{};
  int count_ = 0;
};

}  // namespace solgemm::internal::portable
