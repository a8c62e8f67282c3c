#pragma once

#include "kernels/ptx/threads.cuh"
#include "kernels/schedule/static_schedule.h"
#include "kernels/schedule/tile.h"

namespace solgemm::internal {

// Steps through one CTA's tiles. Tokens vary fastest within a band, so the band stays in L2 and the
// weights leave DRAM once for it.
//
// Every role makes its own scheduler, before it waits for the previous kernel. One that reads that
// kernel's output must therefore wait in its constructor.
template <bool kHasSplits>
class StaticScheduler {
 public:
  static constexpr bool kSplitK = kHasSplits;

  __device__ explicit StaticScheduler(const StaticSchedule& schedule)
      : schedule_(schedule), job_(ptx::cluster_index()) {}

  // Which split of K the CTA takes, if its cluster splits K. That is also its rank there.
  __device__ static int split() { return kSplitK ? static_cast<int>(blockIdx.y) : 0; }

  [[nodiscard]] __device__ bool done() const { return job_ >= schedule_.jobs; }

  __device__ void advance() { job_ += schedule_.clusters; }

  // Also true once it is done.
  [[nodiscard]] __device__ bool in_tail() const { return job_ >= schedule_.tail_start; }

  [[nodiscard]] __device__ int tokens() const {
    return in_tail() ? schedule_.tail_tokens : schedule_.tile_tokens;
  }

  [[nodiscard]] __device__ Tile tile() const {
    const auto [weight_job, token] = in_tail() ? tail_corner() : band_corner();
    const int rank = ptx::cluster_rank();
    const int column = static_cast<int>(weight_job) * schedule_.job_columns;
    // TMA is slow to fill in rows outside a matrix. So the last tiles move back, and compute some
    // of their neighbours' results again.
    return {min(column + (rank * schedule_.rank_columns), schedule_.last_column),
            max(0, min(token + (rank * schedule_.rank_tokens), schedule_.all_tokens - tokens())),
            schedule_.tile_columns, tokens()};
  }

 private:
  struct Corner {
    uint32_t weight_job;
    int token;
  };

  [[nodiscard]] __device__ Corner band_corner() const {
    const auto [band, in_band] = schedule_.band_jobs.divide(job_);
    const auto [weight_job, token_job] = band == schedule_.last_band
                                             ? schedule_.last_band_tiles.divide(in_band)
                                             : schedule_.band_tiles.divide(in_band);
    const uint32_t band_start = band * schedule_.band_tiles.value();
    return {weight_job, static_cast<int>(band_start + token_job) * schedule_.job_tokens};
  }

  [[nodiscard]] __device__ Corner tail_corner() const {
    const auto [weight_job, token_job] =
        schedule_.tail_token_jobs.divide(job_ - schedule_.tail_start);
    return {schedule_.tail_first_weight_job + weight_job,
            schedule_.tail_first_token + (static_cast<int>(token_job) * schedule_.tail_tokens)};
  }

  const StaticSchedule& schedule_;
  uint32_t job_;
};

}  // namespace solgemm::internal
