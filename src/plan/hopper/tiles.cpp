#include "plan/hopper/tiles.h"

#include <utility>

#include "plan/hopper/variants.h"
#include "plan/parts.h"
#include "plan/planning.h"

namespace solgemm::internal::hopper {
namespace {

constexpr int kTwoConsumersRows = kUsualConsumers * kMmaRows;

class TileSearch {
 public:
  TileSearch(const Shape& shape, const Gpu& gpu)
      : shape_(shape), gpu_(gpu), parts_(parts_of(shape, gpu)), all_rows_(fitted_rows(shape, 1)) {}

  std::vector<Plan> run() && {
    for (const int height : {kMmaRows, kTwoConsumersRows, 3 * kMmaRows, tallest()}) {
      for (const int tokens : widths_for(height)) {
        add_swapped(height, tokens);
        if (parts_.count > 1 && height == kTwoConsumersRows) add_splitting_clusters(tokens);
      }
    }
    if (shape_.m > kMmaRows / 2) add_plain(kMmaRows);
    if (shape_.m > kMmaRows) add_plain(kTwoConsumersRows);
    return std::move(tiles_);
  }

 private:
  [[nodiscard]] Plan tile(int64_t rows, int tokens, Form form = Form::kSwapped) const {
    return {.kernel = Kernel::kHopper,
            .tile = {static_cast<int>(rows), tokens, form, shape_.format, is_skewed(shape_)},
            .parts = parts_};
  }

  // Skewed up rows need a slot more for their masks.
  [[nodiscard]] int tallest() const {
    return (StageMasks::kMostSlots - (is_skewed(shape_) ? 2 : 0)) * kGroupRows;
  }

  [[nodiscard]] int64_t token_tiles(int tokens) const {
    return ceil_div<int64_t>(shape_.m, tokens);
  }

  // With stages of any length.
  [[nodiscard]] bool has_kernel(Plan plan) const {
    for (int boxes = 1; boxes <= kMostStageBoxes; boxes *= 2) {
      plan.pipeline.stage_k = boxes * kBoxK;
      if (is_built(plan, shape_)) return true;
    }
    return false;
  }

  // For each number of token tiles, the narrowest width that is built and covers M in so many.
  [[nodiscard]] std::vector<int> widths_for(int height) const {
    std::vector<int> widths;
    for (int tokens = kWidthStep; tokens <= kMaxWidth; tokens += kWidthStep) {
      if (!widths.empty() && token_tiles(tokens) == token_tiles(widths.back())) continue;
      if (has_kernel(tile(height, tokens))) widths.push_back(tokens);
    }
    return widths;
  }

  // Clusters are dealt to the GPCs in turn, which scatters the few readers of a large layer's rows.
  // Only rows that start inside lines gain more than that by a pair's halved copies.
  [[nodiscard]] bool pairs_scatter_the_weights(const Plan& pair) const {
    constexpr int64_t kManyTokenTiles = 8;
    return shape_.k % kBoxK == 0 && shape_.m > job_tokens(pair) &&
           token_tiles(pair.tile.tokens) < kManyTokenTiles && shape_.m < weight_rows(shape_) / 2;
  }

  void add_alone_and_paired(const Plan& alone) {
    add_new(tiles_, alone);
    Plan pair = alone;
    pair.cluster.ctas = kPair;
    // Each CTA fetches its share of the weights in whole groups of gate and up rows.
    const bool divides = tile_columns(pair, shape_) % (sharers(pair).weights * kGroupRows) == 0;
    if (divides && pairs_in_as_many_waves(alone, shape_, gpu_) &&
        !pairs_scatter_the_weights(pair)) {
      add_new(tiles_, pair);
    }
  }

  // Such tiles fetch much more than squarer ones that fill as many SMs.
  [[nodiscard]] bool is_lopsided(int rows, int tokens) const {
    return (tokens > 4 * rows && rows < all_rows_) || rows > 8 * tokens;
  }

  // With the fewest rows that take no more waves, which use the most SMs, and with all, which need
  // the fewest. A single wave also gets the sizes between that write whole sectors or lines of C.
  void add_swapped(int height, int tokens) {
    constexpr int kNarrowestInWaves = 96;
    const Plan whole = tile(std::min<int64_t>(height, all_rows_), tokens);
    const int fewest = fewest_rows(whole, shape_, gpu_);
    const bool one_wave = waves(whole, shape_, gpu_) == 1;
    if (shape_.m > tokens) {
      if (!one_wave && (tokens < kNarrowestInWaves || height == kMmaRows || blocks(whole) > 1))
        return;
      if (one_wave && is_lopsided(fewest, tokens)) return;
    }
    for (const int step : {kGroupRows, kMmaRows / 4, kMmaRows / 2, kMmaRows, height}) {
      if (!one_wave && step != kGroupRows && step != height) continue;
      add_alone_and_paired(
          tile(std::min<int64_t>({round_up(fewest, step), all_rows_, height}), tokens));
    }
  }

  // A cluster takes one tile. A short call may end sooner on fewer SMs than such clusters can fill.
  void add_splitting_clusters(int tokens) {
    const int most = resident_clusters(parts_.count, gpu_);
    for (const int ctas : {most * parts_.count, 96, 64, 32}) {
      const int64_t weight_tiles = std::min(most, ctas / parts_.count) / token_tiles(tokens);
      if (weight_tiles == 0 || fitted_rows(shape_, weight_tiles) > kTwoConsumersRows) continue;
      Plan plan = tile(fitted_rows(shape_, weight_tiles), tokens);
      plan.cluster = {parts_.count, true};
      add_new(tiles_, plan);
    }
  }

  // For each number of waves the fewest rows, and those that write whole lines of C.
  void add_plain(int height) {
    constexpr int kRowStep = 2 * kGroupRows;
    const int tokens = fitted_tokens(shape_.m, token_tiles(height), kGroupRows);
    int64_t waves_before = 0;
    for (int rows = kRowStep; rows <= kMaxWidth && rows < all_rows_ + kRowStep; rows += kRowStep) {
      const Plan plan = tile(rows, tokens, Form::kPlain);
      if (!has_kernel(plan)) continue;
      const int64_t own_waves = waves(plan, shape_, gpu_);
      const bool saves_a_wave = own_waves != std::exchange(waves_before, own_waves);
      if (own_waves > 1 && std::min(height, rows) < kTwoConsumersRows) continue;
      if (saves_a_wave || rows % kMmaRows == 0) add_alone_and_paired(plan);
    }
  }

  const Shape& shape_;
  const Gpu& gpu_;
  Parts parts_;
  int64_t all_rows_;
  std::vector<Plan> tiles_;
};

}  // namespace

std::vector<Plan> tiles_for(const Shape& shape, const Gpu& gpu) {
  return TileSearch(shape, gpu).run();
}

}  // namespace solgemm::internal::hopper
