// How one call is cut up and run. planner.h chooses plans, and validate.h says which can run.
#pragma once

#include <cstdint>

#include "formats/format.h"
#include "gpu.h"

namespace solgemm::internal {

// Which operand is on the MMA's M side: the weights if swapped, the tokens if plain.
enum class Form : uint8_t { kSwapped, kPlain };

// What one CTA computes at a time.
struct TilePlan {
  int rows = 0;  // of weights; if gated, gate and up together
  int tokens = 0;
  Form form = Form::kSwapped;
  WeightFormat format = WeightFormat::kDense;  // that a tuned kernel reads
  bool skewed = false;  // its packed up rows start inside a group, and so reach into one more

  bool operator==(const TilePlan&) const = default;
};

// CTAs whose tiles are neighbours along the MMA's M side, and share the operand on its N side. Or,
// if they split K, CTAs that have one tile and a part of K each.
struct ClusterPlan {
  int ctas = 1;
  bool splits_k = false;

  [[nodiscard]] constexpr int neighbours() const { return splits_k ? 1 : ctas; }

  bool operator==(const ClusterPlan&) const = default;
};

// The ring of stages between the producer and the consumers.
struct PipelinePlan {
  int stage_k = 0;  // elements of K in one stage
  int stages = 0;
  int run_stages = 1;  // stages whose weights are fetched together; a power of two
  int token_lag = 0;   // tokens are fetched this many stages later, so the ring holds fewer of them
  bool drains = false;    // Hopper: a stage is freed before the next is started, not after
  bool promotes = false;  // L2 fetches the weights 256 bytes at a time

  [[nodiscard]] constexpr int token_stages() const { return stages - token_lag; }

  bool operator==(const PipelinePlan&) const = default;
};

// The order in which a persistent grid takes the tiles.
struct SchedulePlan {
  int ctas = 0;
  int band_tiles = 1;   // token tiles that stay in L2 while the weights pass
  int tail_tokens = 0;  // the last wave is cut into narrower tiles of this many; 0 if it is not
  bool streams_tokens = false;  // all who read a token do so in one wave, so L2 need not keep it

  bool operator==(const SchedulePlan&) const = default;
};

// Split-K: each part of K is summed from zero, and the parts are then added in order. That decides
// the bits, so all plans of a layer have the same parts. The last may be short, or empty.
struct Parts {
  int count = 1;
  int k = 0;  // elements in each

  bool operator==(const Parts&) const = default;
};

// The portable kernel has no cluster, and of the rest only the sizes.
struct Plan {
  Kernel kernel = Kernel::kPortable;
  TilePlan tile{};
  ClusterPlan cluster{};
  PipelinePlan pipeline{};
  SchedulePlan schedule{};
  Parts parts{};

  bool operator==(const Plan&) const = default;
};

}  // namespace solgemm::internal
