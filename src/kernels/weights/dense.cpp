#include "kernels/weights/dense.h"

#include <algorithm>

#include "kernels/tiled/tensor_map.h"

namespace solgemm::internal {
namespace {

constexpr uint64_t kTensorMapStrideLimit = uint64_t{1} << 40;

void choose_copy(const Problem& problem, const Plan& plan, DenseParams& params) {
  auto& [layout, tiled, maps] = params;
  const Shape& shape = problem.shape;
  const bool gated = shape.epilogue.gated();
  const InputMatrix& gate = problem.dense.first;
  const InputMatrix& up = gated ? problem.dense.up : gate;
  const auto gate_address = reinterpret_cast<uintptr_t>(gate.data);
  const auto up_address = reinterpret_cast<uintptr_t>(up.data);
  const uint64_t distance = std::max(gate_address, up_address) - std::min(gate_address, up_address);
  const bool one_map_spans =
      gate.stride == up.stride && distance < kTensorMapStrideLimit && (distance > 0 || !gated);

  if (one_map_spans && shape.n % kGroupRows == 0 && shape.k % kBoxK == 0) {
    const int halves = shape.epilogue.rows_per_column();
    const uint64_t group_bytes = kGroupRows * row_bytes(gate);
    tiled.output.up_first = up_address < gate_address;
    maps.weights =
        encode_map(tiled.output.up_first ? up.data : gate.data, MapKind::kSwizzled,
                   {{kBoxK, kElementBytes, kBoxK},
                    {kGroupRows, row_bytes(gate), kGroupRows},
                    {shape.k / kBoxK, kLineBytes, tiled.run_boxes},
                    {halves, gated ? distance : group_bytes, halves},
                    {shape.n / kGroupRows, group_bytes, layout.share_columns / kGroupRows}},
                   plan.pipeline.promotes);
    layout.copy = DenseCopy::kWholeRun;
    layout.box_stride = kGroupBytes;
    layout.group_stride = tiled.run_boxes * kGroupBytes;
    return;
  }
  maps.weights = matrix_map(gate, shape.n, shape.k, gated ? kGroupRows : layout.share_columns);
  if (gated) maps.up_weights = matrix_map(up, shape.n, shape.k, kGroupRows);
  layout.copy = gated ? DenseCopy::kByGroup : DenseCopy::kByBox;
  layout.box_stride = plan.tile.rows * kLineBytes;
  layout.group_stride = kGroupBytes;
}

// Enough to keep DRAM busy until the first copy starts, and never past the end of a row.
void choose_first_lines(const Problem& problem, const Plan& plan, DenseParams& params) {
  const Shape& shape = problem.shape;
  const Schedule& schedule = params.tiled.schedule;
  const auto [columns, tokens] = first_wave(shape, schedule);
  const int64_t up_columns = shape.epilogue.gated() ? columns : 0;
  const int64_t affordable =
      int64_t{kWarpgroupThreads} * plan.schedule.ctas / std::max(columns + up_columns, tokens);
  const int64_t fewest = schedule.token_jobs == 1 ? 2 : 1;  // a stream of weights wants longer runs
  const int64_t boxes = std::max(affordable, fewest);
  FirstLines* lines = params.weights.first_lines;
  lines[0] = first_lines_of(problem.dense.first, columns, shape.k, boxes);
  lines[1] = first_lines_of(problem.dense.up, up_columns, shape.k, boxes);
  lines[2] = first_lines_of(problem.tokens, tokens, shape.k, boxes);
}

}  // namespace

DenseParams make_dense_params(const Problem& problem, const Plan& plan, const TileDemand& demand) {
  DenseParams params{};
  auto& [layout, tiled, maps] = params;
  tiled = make_tiled_params(problem, plan, demand, maps);
  const int shares = sharers(plan).weights;
  layout.share_columns = tiled.schedule.tile_columns / shares;
  choose_copy(problem, plan, params);
  choose_first_lines(problem, plan, params);
  layout.stage_overlap = tiled.shared.weight_stage_bytes - (tiled.stage_boxes * layout.box_stride);
  if (shares > 1) {
    layout.rank_columns = layout.share_columns;
    layout.rank_bytes = plan.tile.rows / shares / kGroupRows * layout.group_stride;
  }
  return params;
}

}  // namespace solgemm::internal
