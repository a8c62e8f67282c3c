#pragma once

#include "kernels/pipeline/ring.cuh"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/weights/exception_queue.cuh"

namespace solgemm::internal {

// The menders first clear the flips. All wait for that but the producer's warps.
struct ClearFlips {
  __device__ static void announce() {
    ptx::arrive_threads(kConsumersBarrier, threads());
    ptx::sync_threads(kMendersBarrier, kMenderWarps * kWarpThreads);
  }

  __device__ static void wait() { ptx::sync_threads(kConsumersBarrier, threads()); }

 private:
  // Two, since all who wait at one barrier must do so in one instruction.
  static constexpr int kMendersBarrier = 14;
  static constexpr int kConsumersBarrier = 15;

  __device__ static uint32_t threads() {
    return blockDim.x - ((kWarpgroupWarps - kMenderWarps) * kWarpThreads);
  }
};

// The role that turns each stage's exceptions into flips, while its weights are on their way. So
// the consumers have no branch, and take the same time whatever the weights are.
template <int kBoxes, bool kInParts>
class Mender {
 public:
  // `warp` counts the menders.
  __device__ Mender(const PackedParams& params, int warp)
      : params_(params.tiled),
        layout_(params.weights),
        index_(layout_.indexes[warp]),
        warp_(warp),
        exceptions_(index_,
                    ptx::shared_base() + params_.shared.scratch + (warp * walk_bytes(kSlots)),
                    layout_.list_lanes) {}

  // Ahead of the first copies, behind which these loads would queue.
  __device__ void begin() const {
    exceptions_.fetch_header();
    exceptions_.locate(place_in(TileWalk(params_.schedule)).list);
  }

  __device__ __forceinline__ void run() {
    TileWalk walk(params_.schedule);
    Ring ring(params_);
    Ring replaced = ring.replaced();
    Place next = place_in(walk);
    const int first_box = own_part<kInParts>() * params_.boxes;
    clear_flips();
    exceptions_.read_header();
    exceptions_.request();
    ClearFlips::announce();
#pragma unroll 1
    do {
      exceptions_.open();
      const int first_group = next.first_group;
      walk.advance();
      int request_box = INT32_MAX;
      if (!walk.done()) {
        next = place_in(walk);
        exceptions_.locate(next.list);
        request_box = params_.boxes / 2;
      }
#pragma unroll 1
      for (int box = 0; box < params_.boxes; ring.advance()) {
        replaced.wait_empty();
        replaced.advance();
        mend(flips() + (ring.token_stage() * stage_bytes()), first_box + box, first_group);
        __syncwarp();
        if (ptx::elect_one()) ptx::arrive(ring.full_barrier());
        box += kBoxes;
        if (box > request_box) {
          exceptions_.request();
          request_box = INT32_MAX;
        }
      }
    } while (!walk.done());
  }

 private:
  static constexpr int kSlots = queue_slots(kBoxes);

  // A lane's list, and the list's first group counted from the tile's.
  struct Place {
    int list;
    int first_group;
  };

  [[nodiscard]] __device__ bool gated() const { return params_.output.epilogue.gated(); }

  [[nodiscard]] __device__ uint32_t flips() const {
    return ptx::shared_base() + params_.shared.scratch + flips_offset(kBoxes);
  }

  [[nodiscard]] __device__ int stage_bytes() const { return kBoxes * layout_.flip_box_stride; }

  // Once: from then on a decoder clears what it has read.
  __device__ void clear_flips() const {
    constexpr int kThreads = kMenderWarps * kWarpThreads;
    const int own = ((warp_ * kWarpThreads) + ptx::lane()) * kVectorBytes;
#pragma unroll 1
    for (int done = 0; done < params_.token_stages * stage_bytes();
         done += kThreads * kVectorBytes) {
      ptx::clear_shared_vector_if(true, flips() + done + own);
    }
  }

  [[nodiscard]] __device__ Place place_in(const TileWalk& walk) const {
    const int tile_group = walk.tile().column / kGroupRows;
    const int own = ptx::lane() >> (__ffs(layout_.list_lanes) - 1);
    const int list = ((index_.first_group + tile_group) / packed::kListGroups) +
                     (gated() ? own : (own * kMenderWarps) + warp_);
    const int first_group = (list * packed::kListGroups) - index_.first_group - tile_group;
    const int groups = min(layout_.tile_groups, layout_.groups - tile_group);
    return {groups > 0 && first_group < groups ? list : -1, first_group};
  }

  __device__ __forceinline__ void mend(uint32_t stage_flips, int first_box, int first_group) {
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
      const uint32_t word = stage_flips + (box * layout_.flip_box_stride) +
                            flip_word_offset(half_slot, exception.word());
      ptx::set_shared_bits_if(
          due && inside, word,
          __funnelshift_l(exception.flips(), exception.flips(), 4 * exception.nibble()));
      exceptions_.advance_if(due);
    }
  }

  const TiledParams& params_;
  const PackedLayout& layout_;
  const PackedIndex& index_;
  int warp_;
  ExceptionWalk<kSlots> exceptions_;
};

}  // namespace solgemm::internal
