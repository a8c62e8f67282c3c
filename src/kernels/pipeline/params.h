// What a tuned kernel is told about one call.
#pragma once

#include <cstdint>

#include "plan/geometry.h"

namespace solgemm::internal {

// Issuing a copy keeps a thread busy for over a hundred clocks, more than small tiles can spare. So
// one warp fetches the weights, and the others share the tokens.
inline constexpr int kTokenWarps = 2;
inline constexpr int kProducerWarps = 1 + kTokenWarps;

// The ring of stages. It is the same under every policy.
struct Pipeline {
  SharedLayout shared;
  int stages;
  int run_stages;
  int token_stages;
  int stage_boxes;
  int run_boxes;
  int steps;             // stages that a CTA takes along K, for one tile
  int boxes;             // the same in boxes
  uint32_t whole_boxes;  // that a row has, or 1
  int split_steps;       // stages in one split, under split-K
  int token_bytes;       // that a stage's barrier expects; the tokens' policy sets them
  int tail_token_bytes;
  bool weights_streamed;  // all who read a weight do so at about the same time
  bool tokens_streamed;   // the same of the tokens
  bool drains;
  uint8_t stagger_steps;  // the last of a tile, which two consumers take one after the other

  static Pipeline of(const Shape& shape, const Plan& plan, const TileDemand& demand);
};

// A kernel's one argument. Its four policies also choose the kernel's code, through the classes
// that they name. Their folders say what each must have. The tensor maps come last, so that the
// first instructions find what they read in few lines of the constant cache.
template <typename WeightsPolicy, typename SchedulePolicy, typename TokensPolicy,
          typename OutputPolicy>
struct KernelParams {
  using Weights = WeightsPolicy;
  using Schedule = SchedulePolicy;
  using Tokens = TokensPolicy;
  using Output = OutputPolicy;

  Weights weights;
  Schedule schedule;
  Pipeline pipeline;
  Output output;
  Tokens tokens;
  Weights::Maps weight_maps;
};

template <typename Params, bool kSplitK = false>
using SchedulerOf = Params::Schedule::template Scheduler<kSplitK>;

// Lines that the first wave begins with, for prefetching without a tensor map: `count` places,
// `stride` bytes apart, in each of the first boxes.
struct FirstLines {
  const void* data;
  int64_t stride;
  int64_t box_stride;
  uint32_t count;
  int boxes_log2;

  // Of a row-major matrix, and never past the end of a row or of a CTA's split of it.
  static FirstLines of(const InputMatrix& matrix, int64_t rows, const Pipeline& pipeline,
                       int64_t most_boxes);
};

}  // namespace solgemm::internal
