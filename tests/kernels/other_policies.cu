// Policies that have only what the library's headers ask of one.
#include "kernels/other_policies.h"

#include "cuda_backend.h"
#include "kernels/hopper/overlapping_consumer.cuh"
#include "kernels/hopper/packed_consumer.cuh"
#include "kernels/launch_tiled.h"

namespace solgemm::test {
namespace {

namespace hopper = internal::hopper;
using internal::Plan;
using internal::Problem;
using internal::Shape;
using internal::Tile;

class BackwardScheduler;

// From the last tile to the first, with the weights varying fastest.
struct BackwardSchedule {
  template <bool kSplitK>
  using Scheduler = BackwardScheduler;
  static constexpr bool kHasClusters = true;

  int tile_columns;
  int tile_tokens;
  int all_tokens;
  int column_tiles;
  int tiles;
  int tail_tokens = 0;
  int cluster = 1;
  int last_column = INT32_MAX;

  static BackwardSchedule of(const Shape& shape, const Plan& plan) {
    const internal::JobGrid jobs = job_grid(plan, shape);
    return {internal::tile_columns(plan, shape), plan.tile.tokens, static_cast<int>(shape.m),
            static_cast<int>(jobs.along_weights), static_cast<int>(jobs.count())};
  }

  static internal::ByOperand<int64_t> first_wave(const Shape& /*shape*/) { return {1, 1}; }
};

class BackwardScheduler {
 public:
  static constexpr bool kSplitK = false;

  __device__ explicit BackwardScheduler(const BackwardSchedule& schedule)
      : schedule_(schedule), index_(schedule.tiles - 1 - static_cast<int>(blockIdx.x)) {}

  __device__ static int split() { return 0; }
  __device__ void advance() { index_ -= static_cast<int>(gridDim.x); }
  [[nodiscard]] __device__ bool done() const { return index_ < 0; }
  [[nodiscard]] __device__ bool in_tail() const { return done(); }

  [[nodiscard]] __device__ Tile tile() const {
    return {index_ % schedule_.column_tiles * schedule_.tile_columns,
            index_ / schedule_.column_tiles * schedule_.tile_tokens, schedule_.tile_columns,
            schedule_.tile_tokens};
  }

 private:
  const BackwardSchedule& schedule_;
  int index_;
};

// The launch moves the outputs up by kShift rows, and this moves them back. So a store that does
// not ask the policy misses its row.
struct ShiftedRows {
  static constexpr int kShift = 1;

  template <typename Element>
  struct Cursor {
    Element* in_first_row;
    int64_t token;

    [[nodiscard]] __device__ Element* address(int64_t tokens, int64_t stride) const {
      return in_first_row + ((token + tokens + kShift) * stride);
    }
    __device__ void skip_tokens(int tokens, int64_t /*stride*/) { token += tokens; }
    __device__ void skip_columns(int columns) { in_first_row += columns; }
  };

  template <typename Element>
  __device__ static Cursor<Element> at(Element* matrix, int64_t /*stride*/, int64_t token,
                                       int64_t column) {
    return {matrix + column, token};
  }
};

Problem with_outputs_moved_up(Problem problem) {
  internal::Epilogue& epilogue = problem.shape.epilogue;
  const int64_t row_bytes = problem.output_stride * (epilogue.f32_output ? 4 : 2);
  problem.output = static_cast<uint8_t*>(problem.output) - (ShiftedRows::kShift * row_bytes);
  epilogue.gate_preactivations -= ShiftedRows::kShift * epilogue.preactivation_stride;
  epilogue.up_preactivations -= ShiftedRows::kShift * epilogue.preactivation_stride;
  return problem;
}

template <typename Weights>
using Params = internal::KernelParams<Weights, BackwardSchedule, internal::TmaTokens,
                                      internal::OutputOf<int, ShiftedRows>>;

template <typename Consumer>
void launch(const Problem& problem, const Plan& plan) {
  internal::launch_with_policies<typename Consumer::Params>(
      {hopper::address_of<Consumer>(), hopper::threads(plan), hopper::tile_demand(plan)},
      with_outputs_moved_up(problem), plan, internal::current_gpu());
}

}  // namespace

void launch_with_other_policies(const Problem& problem, const Plan& plan) {
  constexpr auto kAll = internal::Epilogues::kAll;
  if (plan.tile.format == internal::WeightFormat::kPacked) {
    launch<hopper::PackedConsumer<hopper::packed_family(1, 2), kOtherPoliciesTokens, kAll,
                                  Params<internal::PackedWeights>>>(problem, plan);
  } else {
    launch<hopper::DenseConsumer<__nv_bfloat16, kOtherPoliciesTokens, internal::SwappedForm, kAll,
                                 Params<internal::DenseWeights>>>(problem, plan);
  }
}

}  // namespace solgemm::test
