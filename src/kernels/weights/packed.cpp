#include "kernels/weights/packed.h"

#include <algorithm>

#include "kernels/pipeline/tensor_map.h"

namespace solgemm::internal {
namespace {

using packed::kUnitBytes;
using packed::Matrix;

static_assert(packed::kUnitRows == kGroupRows && packed::kUnitColumns == kBoxK);

// Past K it gives zeros, which decode to finite weights and meet tokens that are zero.
CUtensorMap unit_map(const Matrix& matrix, int64_t groups, int tile_groups, int boxes) {
  constexpr int kUnitWords = kUnitBytes / sizeof(uint64_t);
  const auto box_stride = static_cast<uint64_t>(matrix.layout.row(0, 1));
  return encode_map(matrix.first_unit(), MapKind::kWords,
                    {{kUnitWords, sizeof(uint64_t), kUnitWords},
                     {groups, kUnitBytes, tile_groups},
                     {matrix.layout.boxes, box_stride, boxes}},
                    Kernel::kHopper);
}

// Bitmaps and masks are read one after the other. This shortens both waits.
FirstLines index_lines(const Matrix& matrix) {
  const int64_t bytes = matrix.layout.bytes(matrix.capacity) - matrix.layout.header();
  return {.data = matrix.data + matrix.layout.header(),
          .stride = kLineBytes,
          .box_stride = 0,
          .count = static_cast<uint32_t>(ceil_div<int64_t>(bytes, kLineBytes)),
          .boxes_log2 = 0};
}

// Enough to keep DRAM busy until the first copy starts.
void choose_first_lines(const WeightsRequest& request, FirstLines (&all)[5]) {
  const Problem& problem = request.problem;
  const Shape& shape = problem.shape;
  const auto [columns, tokens] = request.first_wave;
  const int64_t lines = ceil_div<int64_t>(columns, kGroupRows) * (kUnitBytes / kLineBytes);
  const int64_t boxes = int64_t{kWarpgroupThreads} * grid_of(request.plan).x /
                        std::max(lines * shape.epilogue.rows_per_column(), tokens);
  const FirstLines token_lines = FirstLines::of(problem.tokens, tokens, request.pipeline, boxes);
  const auto unit_lines = [&](const Matrix& matrix) {
    return FirstLines{matrix.first_unit(), kLineBytes, matrix.layout.row(0, 1),
                      static_cast<uint32_t>(lines), token_lines.boxes_log2};
  };
  const auto& [first, up] = std::get<PackedMatrices>(problem.weights);
  all[0] = index_lines(first);
  all[2] = unit_lines(first);
  all[4] = token_lines;
  if (!shape.epilogue.gated()) return;
  if (up.data != first.data) all[1] = index_lines(up);
  all[3] = unit_lines(up);
}

}  // namespace

WeightsSetup<PackedWeights> PackedWeights::set_up(const WeightsRequest& request) {
  const Problem& problem = request.problem;
  const Pipeline& pipeline = request.pipeline;
  WeightsSetup<PackedWeights> setup{};
  auto& [layout, maps, up_first] = setup;
  const bool gated = problem.shape.epilogue.gated();
  const auto& [first, up] = std::get<PackedMatrices>(problem.weights);
  layout.index = PackedIndex::of({first, up}, gated, request.plan.tile, pipeline.stage_boxes);
  layout.tile_groups = tile_columns(request.plan, problem.shape) / kGroupRows;
  layout.up_offset = pipeline.shared.weight_stage_bytes / 2;
  layout.box_stride = layout.tile_groups * kUnitBytes;
  const auto groups = ceil_div<int64_t>(problem.shape.n, kGroupRows);
  maps.first = unit_map(first, groups, layout.tile_groups, pipeline.run_boxes);
  maps.second = gated ? unit_map(up, groups, layout.tile_groups, pipeline.run_boxes) : maps.first;
  choose_first_lines(request, layout.first_lines);
  return setup;
}

}  // namespace solgemm::internal
