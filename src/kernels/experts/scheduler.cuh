#pragma once

#include "kernels/experts/ahead.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/schedule/tile.h"
#include "plan/experts/variants.h"

namespace solgemm::internal::experts {

// Steps through one CTA's tiles. Behind a full ring a load from L2 takes microseconds, so the CTA
// first lists them all in shared memory. A tile's tokens are places.
class RoutedScheduler {
 public:
  static constexpr bool kSplitK = false;

  // By the whole CTA, which must then meet.
  __device__ static void list_tiles(const RoutedSchedule& schedule) {
    if (schedule.follows_routing) ptx::wait_for_previous_kernel();
    if (threadIdx.x > kListedTiles) return;
    const uint32_t job = schedule.first_job + (threadIdx.x * gridDim.x) + blockIdx.x;
    list_tile(schedule, job, threadIdx.x < kListedTiles && job < schedule.end_job);
  }

  // By so many threads, once the CTA has asked for its last stage.
  __device__ static void look_ahead(const RoutedSchedule& schedule, int thread, int threads) {
    const Tile first = RoutedScheduler(schedule).tile();
    prefetch_piece(schedule.ahead, first.expert, schedule.column_tiles.divide(blockIdx.x).remainder,
                   thread, threads);
  }

  __device__ explicit RoutedScheduler(const RoutedSchedule& schedule)
      : schedule_(schedule), entry_(first_entry(schedule)) {}

  __device__ static int split() { return 0; }

  [[nodiscard]] __device__ bool done() const { return word(2) == 0; }

  __device__ void advance() { entry_ += kListEntryBytes; }

  __device__ static bool in_tail() { return false; }  // of a static schedule

  [[nodiscard]] __device__ Tile tile() const {
    const uint4 entry = ptx::load_shared_vector(entry_);
    return {static_cast<int>(entry.x),
            static_cast<int>(entry.y),
            schedule_.tile_columns,
            static_cast<int>(entry.z),
            static_cast<int>(entry.w % kMostExperts),
            (entry.w & kSharesWeights) != 0};
  }

  [[nodiscard]] __device__ bool is_gathered() const { return (word(3) & kIsGathered) != 0; }

 private:
  // Beside the expert.
  static constexpr uint32_t kIsGathered = 1U << 31;
  static constexpr uint32_t kSharesWeights = 1U << 30;

  __device__ static uint32_t first_entry(const RoutedSchedule& schedule) {
    return ptx::shared_base() + schedule.list;
  }

  // Within a band the tokens vary fastest, and are shared out evenly.
  __device__ static void list_tile(const RoutedSchedule& schedule, uint32_t job, bool may_exist) {
    const auto [index, rest] = schedule.column_tiles.divide(job);
    const uint4 loaded = ptx::load_fresh_chunk_if(may_exist, schedule.token_tiles + index);
    TokenTile record;
    memcpy(&record, &loaded, sizeof record);
    int column = static_cast<int>(rest);
    int skipped = 0;
    int tokens = record.band_tokens;
    uint32_t flags = tokens <= schedule.most_gathered ? kIsGathered : 0;
    if (tokens > schedule.tile_tokens) {
      flags |= kSharesWeights;
      const int tiles = ceil_div(tokens, schedule.tile_tokens);
      const int each =
          min(round_up(ceil_div(tokens, tiles), RoutedSchedule::kTokenStep), schedule.tile_tokens);
      const int in_band =
          (record.in_band * static_cast<int>(schedule.column_tiles.value())) + column;
      column = in_band / tiles;
      skipped = in_band % tiles * each;
      tokens = min(each, tokens - skipped);
    }
    const int first_column = min(column * schedule.tile_columns, schedule.last_column);
    ptx::store_shared_vector(
        first_entry(schedule) + (threadIdx.x * kListEntryBytes),
        {static_cast<uint32_t>(first_column), static_cast<uint32_t>(record.band_start + skipped),
         static_cast<uint32_t>(tokens), record.expert | flags});
  }

  [[nodiscard]] __device__ uint32_t word(uint32_t index) const {
    return ptx::load_shared_word(entry_ + (index * sizeof(uint32_t)));
  }

  const RoutedSchedule& schedule_;
  uint32_t entry_;
};

// By the whole CTA, before its roles begin. Returns false if it has nothing to do.
__device__ inline bool find_tiles(const RoutedSchedule& schedule) {
  RoutedScheduler::list_tiles(schedule);
  __syncthreads();
  if (!RoutedScheduler(schedule).done()) return true;
  // A kernel must not end before the one that it overlaps. One CTA can see to that.
  if (blockIdx.x == 0) ptx::wait_for_previous_kernel();
  return false;
}

}  // namespace solgemm::internal::experts
