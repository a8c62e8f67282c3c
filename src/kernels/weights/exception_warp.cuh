#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/weights/exception_queue.cuh"
#include "kernels/weights/masks.cuh"

namespace solgemm::internal {

// The exception warps first clear the masks. All wait for that but the producer's warps.
struct ClearedMasks {
  __device__ static void announce() {
    ptx::arrive_threads(kConsumersBarrier, threads());
    ptx::sync_threads(kExceptionWarpsBarrier, kExceptionWarps * kWarpThreads);
  }

  __device__ static void wait() { ptx::sync_threads(kConsumersBarrier, threads()); }

 private:
  // Two, since all who wait at one barrier must do so in one instruction.
  static constexpr int kExceptionWarpsBarrier = 14;
  static constexpr int kConsumersBarrier = 15;

  __device__ static uint32_t threads() {
    return blockDim.x - ((kWarpgroupWarps - kExceptionWarps) * kWarpThreads);
  }
};

// The role that turns each stage's exceptions into masks, while its weights are on their way. So
// the consumers have no branch, and take the same time whatever the weights are.
template <typename Params, typename Scheduler, int kBoxes>
class ExceptionWarp {
 public:
  // `warp` counts the exception warps.
  __device__ ExceptionWarp(const Params& params, int warp)
      : params_(params),
        layout_(params.weights),
        index_(layout_.indexes[warp]),
        warp_(warp),
        exceptions_(
            index_,
            ptx::shared_base() + params_.pipeline.shared.scratch + (warp * queue_bytes(kSlots)),
            layout_.list_lanes) {}

  // Ahead of the first copies, behind which these loads would queue.
  __device__ void begin() const {
    exceptions_.fetch_header();
    exceptions_.locate(place_in(Scheduler(params_.schedule)).list);
  }

  __device__ __forceinline__ void run() {
    Scheduler scheduler(params_.schedule);
    Ring ring(params_.pipeline);
    Ring replaced = ring.replaced();
    Place next = place_in(scheduler);
    const int first_box = Scheduler::split() * params_.pipeline.boxes;
    clear_masks();
    exceptions_.read_header();
    exceptions_.request();
    ClearedMasks::announce();
#pragma unroll 1
    do {
      exceptions_.open();
      const int first_group = next.first_group;
      scheduler.advance();
      int request_box = INT32_MAX;
      if (!scheduler.done()) {
        next = place_in(scheduler);
        exceptions_.locate(next.list);
        request_box = params_.pipeline.boxes / 2;
      }
#pragma unroll 1
      for (int box = 0; box < params_.pipeline.boxes; ring.advance()) {
        replaced.wait_empty();
        replaced.advance();
        set_masks(masks() + (ring.token_stage() * stage_bytes()), first_box + box, first_group);
        __syncwarp();
        if (ptx::elect_one()) ptx::arrive(ring.full_barrier());
        box += kBoxes;
        if (box > request_box) {
          exceptions_.request();
          request_box = INT32_MAX;
        }
      }
    } while (!scheduler.done());
  }

 private:
  static constexpr int kSlots = queue_slots(kBoxes);

  // A lane's list, and the list's first group counted from the tile's.
  struct Place {
    int list;
    int first_group;
  };

  [[nodiscard]] __device__ bool gated() const { return params_.output.epilogue.gated(); }

  [[nodiscard]] __device__ uint32_t masks() const {
    return ptx::shared_base() + params_.pipeline.shared.scratch + masks_offset(kBoxes);
  }

  [[nodiscard]] __device__ int stage_bytes() const { return kBoxes * layout_.mask_box_stride; }

  // Once: from then on a decoder clears what it has read.
  __device__ void clear_masks() const {
    constexpr int kThreads = kExceptionWarps * kWarpThreads;
    const int own = ((warp_ * kWarpThreads) + ptx::lane()) * kVectorBytes;
#pragma unroll 1
    for (int done = 0; done < params_.pipeline.token_stages * stage_bytes();
         done += kThreads * kVectorBytes) {
      ptx::clear_shared_vector_if(true, masks() + done + own);
    }
  }

  [[nodiscard]] __device__ Place place_in(const Scheduler& scheduler) const {
    const int tile_group = scheduler.tile().column / kGroupRows;
    const int own = ptx::lane() >> (__ffs(layout_.list_lanes) - 1);
    const int list = ((index_.first_group + tile_group) / packed::kListGroups) +
                     (gated() ? own : (own * kExceptionWarps) + warp_);
    const int first_group = (list * packed::kListGroups) - index_.first_group - tile_group;
    const int groups = min(layout_.tile_groups, layout_.groups - tile_group);
    return {groups > 0 && first_group < groups ? list : -1, first_group};
  }

  __device__ __forceinline__ void set_masks(uint32_t stage_masks, int first_box, int first_group) {
    const int end_box = first_box + kBoxes;
    const uint32_t tile_groups = layout_.tile_groups;
#pragma unroll 1
    while (__any_sync(~0U, exceptions_.current().before(end_box))) {
      const packed::Exception exception = exceptions_.current();
      const uint32_t group = first_group + exception.group();
      const bool due = exception.before(end_box);
      // A list also has rows of other tiles. And whatever it holds, no write leaves the stage.
      const bool inside = group < tile_groups && !exception.before(first_box);
      const uint32_t half_slot = gated() ? (2 * group) + warp_ : group;
      const uint32_t box = kBoxes == 1 ? 0 : exception.box() - first_box;
      const uint32_t word = stage_masks + (box * layout_.mask_box_stride) +
                            mask_word_offset(half_slot, exception.word());
      ptx::set_shared_bits_if(due && inside, word, mask_bits(exception));
      exceptions_.advance_if(due);
    }
  }

  const Params& params_;
  const PackedWeights& layout_;
  const PackedIndex& index_;
  int warp_;
  ExceptionQueue<kSlots> exceptions_;
};

}  // namespace solgemm::internal
