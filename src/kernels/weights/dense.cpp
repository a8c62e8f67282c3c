#include "kernels/weights/dense.h"

#include <algorithm>

#include "kernels/pipeline/tensor_map.h"

namespace solgemm::internal {
namespace {

constexpr uint64_t kTensorMapStrideLimit = uint64_t{1} << 40;

using DenseSetup = WeightsSetup<DenseWeights>;

// Gate and up weights that one map spans, or the only weights.
struct Span {
  InputMatrix lower;
  uint64_t distance;

  [[nodiscard]] Dimension rows(int count) const { return {count, row_bytes(lower), kGroupRows}; }

  [[nodiscard]] Dimension halves(const Shape& shape) const {
    const int count = shape.epilogue.rows_per_column();
    return {count, count > 1 ? distance : kGroupRows * row_bytes(lower), count};
  }

  [[nodiscard]] Dimension groups(int64_t count, int copied) const {
    return {count, kGroupRows * row_bytes(lower), copied};
  }
};

// Of `groups` groups of `rows` each, from this column on. A copy takes `copied_groups` of them.
CUtensorMap group_map(const Span& span, const Shape& shape, const Plan& plan, int64_t column,
                      int64_t groups, int rows, int copied_groups) {
  const bool whole_boxes = shape.k % kBoxK == 0;
  const int run_boxes = plan.pipeline.run_stages * plan.pipeline.stage_k / kBoxK;
  return encode_map(static_cast<const uint8_t*>(span.lower.data) + (column * row_bytes(span.lower)),
                    MapKind::kSwizzled,
                    {{whole_boxes ? kBoxK : shape.k, kElementBytes, kBoxK},
                     span.rows(rows),
                     {whole_boxes ? shape.k / kBoxK : 1, kLineBytes, whole_boxes ? run_boxes : 1},
                     span.halves(shape),
                     span.groups(groups, copied_groups)},
                    plan.kernel, plan.pipeline.promotes);
}

// One copy then lays out a run as a copy for each box would.
void map_inner_runs(const Span& span, const WeightsRequest& request, DenseSetup& setup) {
  auto& [layout, maps, up_first] = setup;
  const Shape& shape = request.problem.shape;
  const Plan& plan = request.plan;
  const int64_t boxes = shape.k / kBoxK;
  if (request.pipeline.run_boxes == 1 || boxes < request.pipeline.run_boxes || shape.n < kGroupRows)
    return;
  maps.second = encode_map(span.lower.data, MapKind::kSwizzled,
                           {{kBoxK, kElementBytes, kBoxK},
                            span.rows(kGroupRows),
                            span.halves(shape),
                            span.groups(shape.n / kGroupRows, layout.share_columns / kGroupRows),
                            {boxes, kLineBytes, request.pipeline.run_boxes}},
                           plan.kernel, plan.pipeline.promotes);
  layout.end_of_inner_runs = static_cast<int>(boxes) - request.pipeline.run_boxes + 1;
}

void map_groups(const Span& span, const WeightsRequest& request, DenseSetup& setup) {
  auto& [layout, maps, up_first] = setup;
  const Shape& shape = request.problem.shape;
  const Plan& plan = request.plan;
  const int64_t groups = shape.n / kGroupRows;
  const int share_groups = layout.share_columns / kGroupRows;
  // With no whole group, this map serves only shares outside C.
  maps.first =
      group_map(span, shape, plan, 0, std::max<int64_t>(groups, 1), kGroupRows, share_groups);
  const auto last_rows = static_cast<int>(shape.n % kGroupRows);
  if (last_rows == 0) return;
  const auto whole = static_cast<int>(groups - (request.last_column / kGroupRows)) % share_groups;
  layout.edge_column = static_cast<int>(groups - whole) * kGroupRows;
  layout.edge_bytes = whole * shape.epilogue.rows_per_column() * layout.group_stride;
  if (whole > 0) {
    maps.edge_groups = group_map(span, shape, plan, layout.edge_column, whole, kGroupRows, whole);
  }
  maps.edge_rows =
      group_map(span, shape, plan, groups * kGroupRows, 1, last_rows, share_groups - whole);
}

void choose_copy(const WeightsRequest& request, DenseSetup& setup) {
  auto& [layout, maps, up_first] = setup;
  const Problem& problem = request.problem;
  const Shape& shape = problem.shape;
  const Plan& plan = request.plan;
  const int stored_rows = plan.tile.rows / request.demand.weight_holders;
  const bool gated = shape.epilogue.gated();
  const auto& weights = std::get<DenseMatrices>(problem.weights);
  const InputMatrix& gate = weights.first;
  const InputMatrix& up = gated ? weights.up : gate;
  const auto gate_address = reinterpret_cast<uintptr_t>(gate.data);
  const auto up_address = reinterpret_cast<uintptr_t>(up.data);
  const uint64_t distance = std::max(gate_address, up_address) - std::min(gate_address, up_address);
  const bool one_map_spans =
      gate.stride == up.stride && distance < kTensorMapStrideLimit && (distance > 0 || !gated);
  const bool whole_runs = one_map_spans && shape.k % kBoxK == 0;
  layout.box_stride = whole_runs ? kGroupBytes : stored_rows * kLineBytes;
  layout.group_stride = (whole_runs ? request.pipeline.run_boxes : 1) * kGroupBytes;
  layout.edge_column = -1;
  if (one_map_spans) {
    layout.copy = whole_runs ? DenseCopy::kWholeRun : DenseCopy::kByBox;
    up_first = up_address < gate_address;
    const Span span{up_first ? up : gate, distance};
    map_groups(span, request, setup);
    maps.second = maps.first;
    // A share of a pair's weights does not fill a box, so its boxes do not follow one another.
    if (!whole_runs && plan.kernel == Kernel::kHopper && sharers(plan).weights == 1) {
      map_inner_runs(span, request, setup);
    }
  } else {
    layout.copy = DenseCopy::kByGroup;
    maps.first = matrix_map(gate, shape.n, shape.k, kGroupRows, plan.kernel);
    maps.second = matrix_map(up, shape.n, shape.k, kGroupRows, plan.kernel);
  }
}

// Enough to keep DRAM busy until the first copy starts, and never past the end of a row.
void choose_first_lines(const WeightsRequest& request, FirstLines (&lines)[3]) {
  const Shape& shape = request.problem.shape;
  const auto [columns, tokens] = request.first_wave;
  const int64_t up_columns = shape.epilogue.gated() ? columns : 0;
  const int64_t affordable =
      int64_t{kWarpgroupThreads} * grid_of(request.plan).x / std::max(columns + up_columns, tokens);
  const int64_t fewest = shape.m <= job_tokens(request.plan) ? 2 : 1;  // a stream wants longer runs
  const int64_t boxes = std::max(affordable, fewest);
  const auto& [first, up] = std::get<DenseMatrices>(request.problem.weights);
  lines[0] = FirstLines::of(first, columns, request.pipeline, boxes);
  lines[1] = FirstLines::of(up, up_columns, request.pipeline, boxes);
  lines[2] = FirstLines::of(request.problem.tokens, tokens, request.pipeline, boxes);
}

}  // namespace

DenseSetup DenseWeights::set_up(const WeightsRequest& request) {
  const Plan& plan = request.plan;
  const Pipeline& pipeline = request.pipeline;
  DenseSetup setup{};
  DenseWeights& layout = setup.weights;
  const int shares = sharers(plan).weights;
  layout.share_columns = tile_columns(plan, request.problem.shape) / shares;
  choose_copy(request, setup);
  choose_first_lines(request, layout.first_lines);
  layout.stage_overlap =
      pipeline.shared.weight_stage_bytes - (pipeline.stage_boxes * layout.box_stride);
  if (shares > 1) layout.rank_columns = layout.share_columns;
  if (shares > request.demand.weight_holders) {
    layout.rank_bytes = plan.tile.rows / shares / kGroupRows * layout.group_stride;
  }
  return setup;
}

}  // namespace solgemm::internal
