// The tiles and clusters that are worth modelling. They are few, since every call waits for this.
#pragma once

#include <utility>

#include "plan/hopper/variants.h"
#include "plan/parts.h"
#include "plan/planning.h"

namespace solgemm::internal::hopper {

inline constexpr int kTallest = kMaxConsumers * kMmaRows;

// Each CTA of a pair fetches half of a plain tile's weights, in whole groups of gate and up rows.
inline bool can_pair(Plan plan, const Shape& shape, const Gpu& gpu) {
  if (plan.tile.form == Form::kPlain && tile_columns(plan, shape) % (kPair * kGroupRows) != 0) {
    return false;
  }
  return pairs_in_as_many_waves(plan, shape, gpu);
}

// Calls `visit` with plans that have only a tile, a cluster and the parts of K.
template <typename Visit>
class Search {
 public:
  Search(const Shape& shape, const Gpu& gpu, Visit visit)
      : shape_(shape), gpu_(gpu), visit_(visit), parts_(parts_of(shape, gpu)) {}

  void run() const {
    swapped_tiles();
    if (parts_.count > 1) splitting_clusters();
    if (shape_.m > kMmaRows / 2) plain_tiles();
  }

 private:
  [[nodiscard]] Plan with_tile(int64_t rows, int tokens, Form form = Form::kSwapped) const {
    return {.kernel = Kernel::kHopper,
            .tile = {static_cast<int>(rows), tokens, form, shape_.format},
            .parts = parts_};
  }

  [[nodiscard]] int64_t rows_of(int64_t weight_tiles) const {
    return fitted_rows(shape_, weight_tiles);
  }

  [[nodiscard]] bool is_built(int width, Form form = Form::kSwapped) const {
    Plan plan = with_tile(form == Form::kSwapped ? kMmaRows : width, width, form);
    plan.pipeline.stage_k = kBoxK;
    return hopper::is_built(plan, shape_);
  }

  // From the widest down, each the narrowest that covers M in so many tiles, while `use` is true.
  template <typename Use>
  void for_each_width(const Use& use) const {
    for (int most = kMaxTileTokens; most > 0; most -= kGroupRows) {
      if (!is_built(most)) continue;
      const auto token_tiles = ceil_div<int64_t>(shape_.m, most);
      most = fitted_tokens(shape_.m, token_tiles, kGroupRows);
      while (!is_built(most)) most += kGroupRows;
      if (!use(most, token_tiles)) return;
    }
  }

  // Pairs that share tokens would spread the few readers of each weight over the GPU.
  [[nodiscard]] bool scatters_the_weights(const Plan& plan) const {
    constexpr int64_t kFewTokens = 512;
    return plan.tile.form == Form::kSwapped && shape_.k % kBoxK == 0 &&
           shape_.m > plan.tile.tokens && shape_.m <= std::min(kFewTokens, shape_.n / 2);
  }

  // A pair halves the fetching of one operand. Narrow tiles fetch little. Wide ones are not held up
  // by it, and gain only where power sets the pace. Rows that are not on lines are slow for all.
  [[nodiscard]] bool may_gain_in_a_pair(const Plan& plan) const {
    constexpr int kNarrow = 32;
    constexpr int kWide = 200;
    constexpr int64_t kManyTokenTiles = 16;
    if (shape_.k % kMmaK != 0) return true;
    if (mma_width(plan) < kNarrow || scatters_the_weights(plan)) return false;
    return mma_width(plan) < kWide || shape_.k % kBoxK != 0 ||
           shape_.m <= kPair * plan.tile.tokens || shape_.m >= kManyTokenTiles * plan.tile.tokens;
  }

  void alone_and_paired(Plan plan) const {
    visit_(plan);
    if (!may_gain_in_a_pair(plan) || !can_pair(plan, shape_, gpu_)) return;
    plan.cluster.ctas = kPair;
    visit_(plan);
  }

  void swapped_tiles() const {
    constexpr int kNarrowestInWaves = 96;
    constexpr int kTooTall = 4;  // times the other side: such tiles only fetch more
    bool first = true;
    for_each_width([&](int tokens, int64_t token_tiles) {
      const bool widest = std::exchange(first, false);
      const int64_t rows = rows_of(std::max<int64_t>(1, gpu_.sm_count / token_tiles));
      if (token_tiles <= gpu_.sm_count && rows <= kTallest) {
        const bool too_flat = token_tiles > 1 && rows < rows_of(1) && tokens > kTooTall * rows;
        if (!too_flat) in_one_wave(static_cast<int>(rows), tokens);
        return rows < kTooTall * tokens;
      }
      if (!widest && tokens < kNarrowestInWaves) return false;
      in_waves(kTallest, tokens);
      if (token_tiles == 1) in_waves(kMmaRows, tokens);
      return true;
    });
  }

  // A call may end sooner on fewer SMs, and in tiles that write whole sectors and lines of C.
  void in_one_wave(int rows, int tokens) const {
    int visited = 0;
    for (const int step : {kGroupRows, kMmaRows / 4, kMmaRows / 2, kMmaRows}) {
      const auto more = static_cast<int>(std::min<int64_t>(round_up(rows, step), rows_of(1)));
      if (more != std::exchange(visited, more)) alone_and_paired(with_tile(more, tokens));
    }
  }

  // With the fewest rows that take no more waves, and with all, which need fewer CTAs.
  void in_waves(int most_rows, int tokens) const {
    Plan plan = with_tile(std::min<int64_t>(most_rows, rows_of(1)), tokens);
    const int fewest = fewest_rows(plan, shape_, gpu_);
    if (fewest < plan.tile.rows && shape_.m > tokens) alone_and_paired(plan);
    plan.tile.rows = fewest;
    alone_and_paired(plan);
  }

  void plain_tiles() const {
    constexpr int kWaveCounts = 3;
    constexpr int kPlainStep = 16;
    constexpr int kNarrowestPlain = 48;
    for (const int most_tokens : {kMmaRows, kTallest}) {
      if (shape_.m <= most_tokens - kMmaRows) return;
      const auto token_tiles = ceil_div<int64_t>(shape_.m, most_tokens);
      const int tokens = fitted_tokens(shape_.m, token_tiles, kGroupRows);
      const int64_t fewest = waves(with_tile(kMaxWidth, tokens, Form::kPlain), shape_, gpu_);
      const int64_t most = most_tokens == kMmaRows ? 1 : fewest + kWaveCounts - 1;
      for (int64_t all_waves = fewest; all_waves <= most; ++all_waves) {
        const auto rows =
            round_up<int64_t>(rows_of(all_waves * gpu_.sm_count / token_tiles), kPlainStep);
        const bool too_narrow = rows < (all_waves == fewest ? kNarrowestPlain : kTallest);
        if (too_narrow || !is_built(static_cast<int>(rows), Form::kPlain)) continue;
        alone_and_paired(with_tile(rows, tokens, Form::kPlain));
      }
    }
  }

  // On as many SMs as such clusters can fill, and on about half.
  void splitting_clusters() const {
    constexpr int kFewCtas = 64;
    const int most = resident_clusters(parts_.count, gpu_);
    for_each_width([&](int tokens, int64_t token_tiles) {
      int64_t visited_rows = 0;
      for (const int clusters : {most, std::min(most, kFewCtas / parts_.count)}) {
        if (token_tiles > clusters) break;
        const int64_t rows = rows_of(clusters / token_tiles);
        if (rows > kTallest || rows == std::exchange(visited_rows, rows)) break;
        Plan plan = with_tile(rows, tokens);
        plan.cluster = {parts_.count, true};
        visit_(plan);
      }
      return visited_rows != 0;
    });
  }

  const Shape& shape_;
  const Gpu& gpu_;
  Visit visit_;
  Parts parts_;
};

}  // namespace solgemm::internal::hopper
