#include "kernels/weights/packed.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/pipeline/tensor_map.h"

namespace solgemm::internal {
namespace {

using packed::kUnitBytes;
using packed::Matrix;

static_assert(packed::kUnitRows == kGroupRows && packed::kUnitColumns == kBoxK);

int64_t first_group(const Matrix& matrix) { return matrix.first_row / kGroupRows; }

const uint8_t* first_unit(const Matrix& matrix) {
  return matrix.data + matrix.layout.unit(first_group(matrix), 0);
}

PackedIndex index_of(const Matrix& matrix) {
  return {.bases = matrix.data + matrix.layout.bases() + matrix.first_row,
          .starts = matrix.words_at(matrix.layout.starts()),
          .header = matrix.header(),
          .own_exceptions = matrix.own_exceptions(),
          .first_group = static_cast<int>(first_group(matrix))};
}

// Past K it gives zeros, which decode to finite weights and meet tokens that are zero.
CUtensorMap unit_map(const Matrix& matrix, const PackedWeights& layout, int boxes) {
  constexpr int kUnitWords = kUnitBytes / sizeof(uint64_t);
  const auto box_stride = static_cast<uint64_t>(matrix.layout.unit(0, 1));
  return encode_map(first_unit(matrix), MapKind::kWords,
                    {{kUnitWords, sizeof(uint64_t), kUnitWords},
                     {layout.groups, kUnitBytes, layout.tile_groups},
                     {matrix.layout.boxes, box_stride, boxes}},
                    Kernel::kHopper);
}

// Under a gate each exception warp has one weight's lists; otherwise they alternate along a tile's.
int lanes_per_list(const PackedWeights& layout, bool gated) {
  const int alignment = std::gcd(std::gcd(layout.tile_groups, packed::kListGroups),
                                 layout.indexes[0].first_group | layout.indexes[1].first_group);
  const int most_lists =
      ceil_div(packed::kListGroups - alignment + layout.tile_groups, packed::kListGroups);
  const unsigned own_lists = gated ? most_lists : ceil_div(most_lists, kExceptionWarps);
  return kWarpThreads / static_cast<int>(std::bit_ceil(own_lists));
}

// A list's start and its exceptions are read one after the other. This spares the second its wait.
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
    return FirstLines{first_unit(matrix), kLineBytes, matrix.layout.unit(0, 1),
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
  layout.indexes[0] = index_of(first);
  layout.indexes[1] = index_of(gated ? up : first);
  layout.groups = static_cast<int>(ceil_div<int64_t>(problem.shape.n, kGroupRows));
  layout.tile_groups = tile_columns(request.plan, problem.shape) / kGroupRows;
  layout.up_offset = pipeline.shared.weight_stage_bytes / 2;
  layout.box_stride = layout.tile_groups * kUnitBytes;
  layout.mask_box_stride = request.demand.token_stage_scratch_bytes / pipeline.stage_boxes;
  layout.list_lanes = lanes_per_list(layout, gated);
  maps.first = unit_map(first, layout, pipeline.run_boxes);
  maps.second = gated ? unit_map(up, layout, pipeline.run_boxes) : maps.first;
  choose_first_lines(request, layout.first_lines);
  return setup;
}

}  // namespace solgemm::internal
