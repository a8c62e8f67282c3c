#include "kernels/pipeline/params.h"

#include <algorithm>
#include <bit>

namespace solgemm::internal {
namespace {

// With no activations to hide, a stagger holds up a memory-bound call, and crowds a short K's
// stores.
bool gains_by_a_stagger(const Shape& shape, const Plan& plan) {
  constexpr int64_t kShortestK = 768;
  return shape.epilogue.gated() || (shape.m > job_tokens(plan) && shape.k >= kShortestK);
}

// The ring must hold them all while the second consumer waits, or the first would wait for it too.
uint8_t stagger_steps_of(const Pipeline& pipeline, const TileDemand& demand) {
  return static_cast<uint8_t>(std::min({ceil_div(demand.stagger_boxes, pipeline.stage_boxes),
                                        pipeline.token_stages - 1, pipeline.steps / 2}));
}

}  // namespace

Pipeline Pipeline::of(const Shape& shape, const Plan& plan, const TileDemand& demand) {
  const PipelinePlan& planned = plan.pipeline;
  Pipeline pipeline{};
  pipeline.shared = shared_layout(plan, demand);
  pipeline.stages = planned.stages;
  pipeline.stage_boxes = planned.stage_k / kBoxK;
  pipeline.run_stages = planned.run_stages;
  pipeline.token_stages = planned.token_stages();
  pipeline.run_boxes = planned.run_stages * pipeline.stage_boxes;
  pipeline.steps = round_up(ceil_div(own_k(plan, shape), planned.stage_k), planned.run_stages);
  pipeline.boxes = pipeline.steps * pipeline.stage_boxes;
  pipeline.whole_boxes = std::max(1, static_cast<int>(shape.k / kBoxK));
  pipeline.split_steps = plan.parts.k / planned.stage_k;
  const bool one_band = job_grid(plan, shape).along_tokens <= plan.schedule.band_tiles;
  pipeline.weights_streamed = one_band && weight_bytes(shape) > kLargestKeptWeightBytes;
  pipeline.tokens_streamed = plan.schedule.streams_tokens;
  pipeline.drains = planned.drains;
  if (gains_by_a_stagger(shape, plan)) pipeline.stagger_steps = stagger_steps_of(pipeline, demand);
  return pipeline;
}

FirstLines FirstLines::of(const InputMatrix& matrix, int64_t rows, const Pipeline& pipeline,
                          int64_t most_boxes) {
  const uint64_t boxes =
      std::clamp<int64_t>(most_boxes, 1, std::min<int64_t>(pipeline.whole_boxes, pipeline.boxes));
  return {.data = matrix.data,
          .stride = matrix.stride * kElementBytes,
          .box_stride = kLineBytes,
          .count = static_cast<uint32_t>(rows),
          .boxes_log2 = static_cast<int>(std::bit_width(boxes)) - 1};
}

}  // namespace solgemm::internal
