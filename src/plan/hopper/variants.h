// The one list of the Hopper kernels that are built. Dense ones exist in fp16 and in bf16.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "plan/hopper/geometry.h"

namespace solgemm::internal::hopper {

// A set of MMA widths.
class Widths {
 public:
  constexpr Widths(std::initializer_list<int> widths) {
    for (const int width : widths) bits_ |= bit_of(width);
  }

  [[nodiscard]] constexpr Widths with_range(int first, int last, int step) const {
    Widths more = *this;
    for (int width = first; width <= last; width += step) more.bits_ |= bit_of(width);
    return more;
  }

  [[nodiscard]] constexpr bool has(int width) const {
    return width > 0 && width <= kMaxWidth && width % kWidthStep == 0 &&
           (bits_ & bit_of(width)) != 0;
  }

 private:
  static constexpr uint64_t bit_of(int width) { return uint64_t{1} << (width / kWidthStep); }

  uint64_t bits_ = 0;
};

// What is compiled into a kernel's main loop, but for the MMA's width.
struct MainLoop {
  WeightFormat format = WeightFormat::kDense;
  Form form = Form::kSwapped;
  bool split_k = false;
  int blocks = 1;       // of 64 weight rows, for each consumer
  int stage_boxes = 0;  // 0 if the kernel takes stages of any length
  bool three_consumers = false;

  // Whether a tile's stores run under the MMAs of the next.
  [[nodiscard]] constexpr bool overlaps_stores() const {
    return !split_k && blocks == 1 && stage_boxes <= 2 && !three_consumers;
  }

  bool operator==(const MainLoop&) const = default;
};

struct Variant {
  MainLoop loop;
  Epilogues epilogues = Epilogues::kUsual;
  int width = 0;
};

struct Family {
  MainLoop loop;
  Widths usual;  // with Epilogues::kUsual
  Widths rare;   // with Epilogues::kAll; coarser, which keeps the build short

  [[nodiscard]] constexpr bool has(Epilogues epilogues, int width) const {
    return (epilogues == Epilogues::kUsual ? usual : rare).has(width);
  }
};

inline constexpr int kLongPackedStage = 4;  // boxes

// Split-K kernels hold two sets of accumulators, so they are narrower. Packed kernels have fine
// steps only where the tensor cores set the pace.
inline constexpr std::array kFamilies = {
    Family{{},
           Widths{}.with_range(8, 256, 8),
           {8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 208, 224, 240, 256}},
    Family{{.form = Form::kPlain}, Widths{}.with_range(48, 256, 16), {64, 128, 160, 192, 224, 256}},
    Family{{.split_k = true}, Widths{8}.with_range(16, 192, 16), {8, 16, 32, 64, 96, 128, 160}},
    Family{{.form = Form::kPlain, .split_k = true}, {144, 160, 176, 192}, {160}},
    Family{{.format = WeightFormat::kPacked, .stage_boxes = 1},
           Widths{96, 112}.with_range(128, 256, 8),
           {96, 128, 160, 192, 224, 256}},
    Family{{.format = WeightFormat::kPacked, .stage_boxes = 2},
           Widths{8}.with_range(16, 128, 16),
           {8, 16, 32, 64, 96, 128}},
    Family{{.format = WeightFormat::kPacked, .stage_boxes = kLongPackedStage},
           {8, 16, 32},
           {8, 16, 32}},
    Family{{.format = WeightFormat::kPacked, .stage_boxes = kThinStageBoxes},
           {8, 16, 32},
           {8, 16, 32}},
    Family{{.format = WeightFormat::kPacked, .stage_boxes = 1, .three_consumers = true},
           Widths{}.with_range(96, 192, 16),
           {}},
    Family{{.format = WeightFormat::kPacked, .blocks = 2, .stage_boxes = 1},
           Widths{8}.with_range(16, 128, 16),
           {8, 16, 32, 64, 96, 128}},
    Family{{.format = WeightFormat::kPacked, .split_k = true, .stage_boxes = 2},
           {8, 16, 32, 64, 96, 128},
           {8, 16, 32, 64, 96}},
    Family{{.format = WeightFormat::kPacked, .split_k = true, .stage_boxes = 1}, {160}, {}},
    Family{{.format = WeightFormat::kPacked, .split_k = true, .stage_boxes = kLongPackedStage},
           {8, 16, 32},
           {}},
    Family{{.format = WeightFormat::kPacked, .split_k = true, .stage_boxes = kThinStageBoxes},
           {8, 16, 32},
           {}},
};

constexpr Variant variant_of(const Plan& plan, const Shape& shape) {
  const bool any_stage = plan.tile.format == WeightFormat::kDense;
  return {{plan.tile.format, plan.tile.form, plan.parts.count > 1, blocks(plan),
           any_stage ? 0 : stage_boxes(plan), consumers(plan) > kUsualConsumers},
          smallest_set_with(shape.epilogue),
          mma_width(plan)};
}

// Null if no kernel has this main loop.
constexpr const Family* family_of(const MainLoop& loop) {
  for (const Family& family : kFamilies) {
    if (family.loop == loop) return &family;
  }
  return nullptr;
}

// Its place in kFamilies.
constexpr int packed_family(int blocks, int stage_boxes) {
  const MainLoop loop{
      .format = WeightFormat::kPacked, .blocks = blocks, .stage_boxes = stage_boxes};
  return static_cast<int>(family_of(loop) - kFamilies.data());
}

constexpr bool is_built(const Variant& variant) {
  const Family* family = family_of(variant.loop);
  return family != nullptr && family->has(variant.epilogues, variant.width);
}

constexpr bool is_built(const Plan& plan, const Shape& shape) {
  return is_built(variant_of(plan, shape));
}

// The narrowest width, from the variant's own on, in which it is built; 0 if there is none.
constexpr int next_built_width(const Variant& variant) {
  const Family* family = family_of(variant.loop);
  for (int width = round_up(variant.width, kWidthStep); family != nullptr && width <= kMaxWidth;
       width += kWidthStep) {
    if (family->has(variant.epilogues, width)) return width;
  }
  return 0;
}

// A kernel of `width` also has main loops for some narrower tails.

SOLGEMM_HOST_DEVICE constexpr bool has_dense_tail(int width, int tail) {
  return width >= kNarrowestWithTail && tail >= kNarrowestTail && tail % kWidthStep == 0 &&
         tail < width;
}

// Its only one, since each takes registers; 0 if it has none.
constexpr int packed_tail(const Variant& variant) {
  const int half = round_up(variant.width / 2, kWidthStep);
  const bool has_one = variant.epilogues == Epilogues::kUsual && variant.loop.overlaps_stores();
  return has_one && half >= kNarrowestTail ? half : 0;
}

}  // namespace solgemm::internal::hopper
