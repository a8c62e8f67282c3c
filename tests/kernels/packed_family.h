#pragma once

#include "plan/hopper/variants.h"

namespace solgemm::test {

// Its place in kFamilies.
constexpr int packed_family(int blocks, int stage_boxes) {
  namespace hopper = internal::hopper;
  const hopper::MainLoop loop{
      .format = internal::WeightFormat::kPacked, .blocks = blocks, .stage_boxes = stage_boxes};
  return static_cast<int>(hopper::family_of(loop) - hopper::kFamilies.data());
}

}  // namespace solgemm::test
