#include "kernels/tiled/params.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/tiled/driver.h"

namespace solgemm::internal {
namespace {

constexpr uint64_t kTensorMapStrideLimit = uint64_t{1} << 40;

struct Dimension {
  int64_t extent;
  uint64_t stride_bytes;
  int box;
};

// Elements outside the extents arrive as zeros.
template <size_t kRank>
CUtensorMap encode_map(const void* data, const std::array<Dimension, kRank>& dimensions,
                       CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_NONE) {
  std::array<cuuint64_t, kRank> extents{};
  std::array<cuuint64_t, kRank> strides{};
  std::array<cuuint32_t, kRank> box{};
  std::array<cuuint32_t, kRank> element_steps{};
  for (size_t i = 0; i < kRank; ++i) {
    extents[i] = dimensions[i].extent;
    strides[i] = dimensions[i].stride_bytes;
    box[i] = dimensions[i].box;
    element_steps[i] = 1;
  }
  static const DriverFunction<PFN_cuTensorMapEncodeTiled_v12000> encode("cuTensorMapEncodeTiled");
  CUtensorMap map;
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, cuuint32_t{kRank}, const_cast<void*>(data),
         extents.data(), &strides[1], box.data(), element_steps.data(),
         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, promotion,
         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

// A matrix of one row may have any stride, but a map's must be a multiple of 16 bytes.
uint64_t row_bytes(const InputMatrix& matrix) {
  return round_up<uint64_t>(matrix.stride * kElementBytes, kVectorBytes);
}

CUtensorMap matrix_map(const InputMatrix& matrix, int64_t rows, int64_t k, int box_rows) {
  return encode_map<2>(matrix.data,
                       {{{k, kElementBytes, kBoxK}, {rows, row_bytes(matrix), box_rows}}});
}

void describe_weights(const Problem& problem, const Plan& plan, TiledParams& params) {
  const Shape& shape = problem.shape;
  const InputMatrix& gate = problem.weights;
  const InputMatrix& up = shape.epilogue.gated() ? problem.up_weights : gate;
  const auto gate_address = reinterpret_cast<uintptr_t>(gate.data);
  const auto up_address = reinterpret_cast<uintptr_t>(up.data);
  const uint64_t distance = std::max(gate_address, up_address) - std::min(gate_address, up_address);
  const bool one_map_spans = gate.stride == up.stride && distance < kTensorMapStrideLimit &&
                             (distance > 0 || !shape.epilogue.gated());

  if (one_map_spans && shape.n % kGroupRows == 0 && shape.k % kBoxK == 0) {
    const int halves = shape.epilogue.gated() ? 2 : 1;
    const uint64_t group_bytes = kGroupRows * row_bytes(gate);
    const bool dram_wants_longer_runs = plan.drains && params.run_boxes == 1;
    params.output.up_first = up_address < gate_address;
    params.weights = encode_map<5>(
        params.output.up_first ? up.data : gate.data,
        {{{kBoxK, kElementBytes, kBoxK},
          {kGroupRows, row_bytes(gate), kGroupRows},
          {shape.k / kBoxK, kLineBytes, params.run_boxes},
          {halves, shape.epilogue.gated() ? distance : group_bytes, halves},
          {shape.n / kGroupRows, group_bytes, params.weight_share_columns / kGroupRows}}},
        dram_wants_longer_runs ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                               : CU_TENSOR_MAP_L2_PROMOTION_NONE);
    params.weight_copy = WeightCopy::kWholeRun;
    params.weight_box_stride = kGroupBytes;
    params.weight_group_stride = params.run_boxes * kGroupBytes;
    return;
  }
  params.weights = matrix_map(gate, shape.n, shape.k,
                              shape.epilogue.gated() ? kGroupRows : params.weight_share_columns);
  if (shape.epilogue.gated()) params.up_weights = matrix_map(up, shape.n, shape.k, kGroupRows);
  params.weight_copy = shape.epilogue.gated() ? WeightCopy::kByGroup : WeightCopy::kByBox;
  params.weight_box_stride = plan.tile_rows * kLineBytes;
  params.weight_group_stride = kGroupBytes;
}

void add_tail(const Shape& shape, const Plan& plan, Schedule& schedule) {
  const Tail tail = tail_of(plan, shape);
  const auto token_jobs = ceil_div<int64_t>(shape.m - tail.first_token, plan.tail_tokens);
  schedule.jobs = static_cast<uint32_t>(tail.jobs_before + (tail.weight_jobs * token_jobs));
  schedule.tail_start = static_cast<uint32_t>(tail.jobs_before);
  schedule.tail_first_weight_job = static_cast<uint32_t>(tail.first_weight_job);
  schedule.tail_token_jobs = static_cast<uint32_t>(token_jobs);
  schedule.tail_first_token = static_cast<int>(tail.first_token);
  schedule.tail_tokens = plan.tail_tokens;
}

Schedule make_schedule(const Shape& shape, const Plan& plan) {
  const JobGrid jobs = job_grid(plan, shape);
  return {.tile_columns = tile_columns(plan, shape),
          .tile_tokens = plan.tile_tokens,
          .job_columns = job_columns(plan, shape),
          .job_tokens = job_tokens(plan),
          .rank_columns = plan.swapped ? tile_columns(plan, shape) : 0,
          .rank_tokens = plan.swapped ? 0 : plan.tile_tokens,
          .cluster = plan.cluster,
          .clusters = static_cast<uint32_t>(plan.ctas / plan.cluster),
          .jobs = static_cast<uint32_t>(jobs.count()),
          .token_jobs = static_cast<uint32_t>(jobs.along_tokens),
          .band_tiles = static_cast<uint32_t>(plan.band_tiles),
          .band_jobs = static_cast<uint32_t>(plan.band_tiles * jobs.along_weights),
          .tail_start = static_cast<uint32_t>(jobs.count())};
}

Output make_output(const Problem& problem) {
  const auto address = reinterpret_cast<uintptr_t>(problem.output);
  return {.data = static_cast<uint16_t*>(problem.output),
          .stride = problem.output_stride,
          .bias = problem.shape.epilogue.bias,
          .rows = static_cast<int>(problem.shape.m),
          .columns = static_cast<int>(problem.shape.n),
          .aligned = (address | (problem.output_stride * kElementBytes)) % kVectorBytes == 0,
          .swiglu = problem.shape.epilogue.gated(),
          .up_first = false};
}

// Enough to keep DRAM busy until the first copy starts, and never past the end of a row.
FirstLines make_first_lines(const Problem& problem, const Plan& plan, const Schedule& schedule) {
  const Shape& shape = problem.shape;
  const int64_t weight_jobs = ceil_div(schedule.clusters, schedule.band_tiles);
  const int64_t columns = std::min(shape.n, weight_jobs * schedule.job_columns);
  const int64_t tokens = std::min(shape.m, int64_t{schedule.band_tiles} * schedule.job_tokens);
  const int64_t up_columns = shape.epilogue.gated() ? columns : 0;
  const int64_t affordable =
      int64_t{kWarpgroupThreads} * plan.ctas / std::max(columns + up_columns, tokens);
  const int64_t fewest = schedule.token_jobs == 1 ? 2 : 1;  // a stream of weights wants longer runs
  const int64_t lines =
      std::max<int64_t>(1, std::min(shape.k / kBoxK, std::max(affordable, fewest)));
  return {static_cast<int>(std::bit_width(static_cast<uint64_t>(lines))) - 1,
          {{problem.weights, static_cast<uint32_t>(columns)},
           {problem.up_weights, static_cast<uint32_t>(up_columns)},
           {problem.tokens, static_cast<uint32_t>(tokens)}}};
}

}  // namespace

TiledParams make_tiled_params(const Problem& problem, const Plan& plan, const TileDemand& demand) {
  const Shape& shape = problem.shape;
  TiledParams params{};
  params.schedule = make_schedule(shape, plan);
  params.shared = shared_layout(plan, demand);
  params.output = make_output(problem);
  params.stages = plan.stages;
  params.stage_boxes = plan.stage_k / kBoxK;
  params.run_stages = plan.run_stages;
  params.token_stages = plan.token_stages();
  params.run_boxes = plan.run_stages * params.stage_boxes;
  params.steps =
      round_up(static_cast<int>(ceil_div<int64_t>(shape.k, plan.stage_k)), plan.run_stages);
  params.boxes = params.steps * params.stage_boxes;
  params.weights_streamed = params.schedule.band_tiles == params.schedule.token_jobs;
  params.drains = plan.drains;
  params.first_lines = make_first_lines(problem, plan, params.schedule);
  const int weight_sharers = plan.swapped ? 1 : plan.cluster;
  params.weight_share_columns = params.schedule.tile_columns / weight_sharers;
  describe_weights(problem, plan, params);
  params.weight_stage_overlap =
      params.shared.weight_stage_bytes - (params.stage_boxes * params.weight_box_stride);
  if (weight_sharers > 1) {
    params.weight_rank_columns = params.weight_share_columns;
    params.weight_rank_bytes =
        plan.tile_rows / weight_sharers / kGroupRows * params.weight_group_stride;
  }
  const int token_sharers = plan.swapped ? plan.cluster : 1;
  params.tokens = matrix_map(problem.tokens, shape.m, shape.k, plan.tile_tokens / token_sharers);
  if (plan.tail_tokens > 0) {
    add_tail(shape, plan, params.schedule);
    params.tail_tokens =
        matrix_map(problem.tokens, shape.m, shape.k, plan.tail_tokens / token_sharers);
    params.tail_stage_bytes = params.shared.token_stage_bytes / plan.tile_tokens * plan.tail_tokens;
  }
  return params;
}

}  // namespace solgemm::internal
