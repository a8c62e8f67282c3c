// How a mixture-of-experts layer is cut up. The host never sees the routing, so a plan goes by what
// is likely, and is right for any. K is never split, so all plans give the same bits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "experts/layer.h"
#include "plan/plan.h"

namespace solgemm::internal::experts {

inline constexpr int kAllGathered = INT32_MAX;

struct LayerPlan {
  Kernel kernel = Kernel::kPortable;
  int variant = 0;  // in the kernel's list of variants.h
  int tile_tokens = 0;
  // An expert with more tokens has them spread: copied next to one another, so that TMA can read
  // them.
  int most_gathered = kAllGathered;
  Plan products[2];
  int64_t ahead_bytes[2] = {};  // of each product's weights, which the kernel before it prefetches
  bool overlaps = false;        // each kernel may start before the last has ended

  [[nodiscard]] bool spreads() const { return most_gathered != kAllGathered; }
};

// Every plan that can run the layer on this kernel, the default first.
std::vector<LayerPlan> candidate_plans(const LayerShape& shape, const Gpu& gpu, Kernel kernel);

Kernel best_kernel(const LayerShape& shape, const Gpu& gpu);

// Such as "hopper-32". Its first word alone names the kernel's default.
std::string plan_name(const LayerPlan& plan);

// The default if the name is empty. Throws a Failure if there is no such plan.
LayerPlan find_plan(const LayerShape& shape, const Gpu& gpu, std::string_view name);

// Whether each may start before the last has ended.
bool kernels_overlap(const Gpu& gpu);

}  // namespace solgemm::internal::experts
