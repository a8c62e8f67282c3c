#include "kernels/experts/schedule.h"

#include <algorithm>

#include "error.h"
#include "plan/geometry.h"

namespace solgemm::internal::experts {

WeightsAhead WeightsAhead::of(const Layer& layer, const LayerPlan& plan, Product product,
                              int pieces, int expert_pieces) {
  constexpr int64_t kMostLines = int64_t{1} << 30;
  const Shape shape = layer.shape.of(product);
  const void* data = nullptr;
  int64_t bytes = 0;
  int64_t first_byte = 0;
  if (const auto* dense = std::get_if<DenseStack>(&layer.stacks[product])) {
    data = dense->first.data;
    if (dense->first.stride == shape.k) bytes = weight_rows(shape) * shape.k * kElementBytes;
  } else {
    const auto& stack = std::get<packed::Stack>(layer.stacks[product]);
    data = stack.data;
    bytes = stack.layout.expert_bytes();
    first_byte = stack.layout.matrix.header();  // the index, which is read first
  }
  const int64_t lines = bytes / kLineBytes < kMostLines ? bytes / kLineBytes : 0;
  return {.data = static_cast<const uint8_t*>(data),
          .expert_bytes = layer.expert_bytes(product),
          .lines = static_cast<uint32_t>(lines),
          .first_line = static_cast<uint32_t>(first_byte / kLineBytes),
          .piece_lines = static_cast<uint32_t>(
              std::min(plan.ahead_bytes[product] / kLineBytes / pieces, lines / expert_pieces))};
}

RoutedSchedule RoutedSchedule::of(const Layer& layer, const LayerPlan& plan, Product product,
                                  int other_shared_bytes) {
  const Shape shape = layer.shape.of(product);
  const Plan& own = plan.products[product];
  const int columns = internal::tile_columns(own, shape);
  const int column_tiles = ceil_div(static_cast<int>(shape.n), columns);
  const int64_t jobs = int64_t{layer.shape.token_tiles(plan.tile_tokens)} * column_tiles;
  if (jobs > INT32_MAX)
    throw Failure(SOLGEMM_UNSUPPORTED, "tokens make more tiles than a call can count");
  return {.token_tiles = layer.scratch.token_tiles,
          .first_job = 0,
          .end_job = static_cast<uint32_t>(jobs),
          .column_tiles = Divisor(column_tiles),
          .tile_columns = columns,
          .tile_tokens = plan.tile_tokens,
          .most_gathered = product == kGateUp ? plan.most_gathered : 0,
          // TMA's copies have one size, so the last tile moves back into its expert.
          .last_column =
              own.kernel == Kernel::kHopper ? static_cast<int>(shape.n) - columns : INT32_MAX,
          .list = static_cast<uint32_t>(other_shared_bytes),
          .follows_routing = product == kGateUp && !plan.spreads(),
          .ahead = product == kGateUp
                       ? WeightsAhead::of(layer, plan, kDown, own.schedule.ctas, column_tiles)
                       : WeightsAhead{}};
}

}  // namespace solgemm::internal::experts
