// The constants are fitted with those of cost.cpp.
#include "plan/hopper/traffic.h"

#include "plan/smooth_max.h"

namespace solgemm::internal::hopper {
namespace {

constexpr int kGroups = 8;
constexpr double kGroupSms = 16;

// Bytes' worth of DRAM's peak, for each byte.
constexpr double kReadByte = 1.15;
constexpr double kResultByte = 0.703;
constexpr double kResultByteInSplitSectors = 1.5;
// More of it, as shares.
constexpr double kWeightsInShortRuns = 0.036;
constexpr double kWeightsInOddRuns = 0.037;
constexpr double kTokensInShortRuns = 0.09;
constexpr double kRaggedInShortRuns = 0.089;
constexpr double kOnBothSides = 0.356;
constexpr double kKeptInL2 = 0.225;  // which displaces dirty lines
constexpr double kWeightsForAnotherBand = 1.56;
constexpr double kLostHalfLinesABox = 0.0065;
constexpr double kUnevenAnIdleShare = 0.176;
constexpr double kUnevenIfOneOfTwo = 0.22;  // of that
constexpr double kUnevenIfLone = 0.026;
constexpr double kUnevenIfDrained = 0.029;
constexpr double kDriftABox = 0.0041;
// At which each of those effects is at its half.
constexpr double kCtasToTheOtherSide = 105;
constexpr double kClustersToTheOtherSide = 1.57;
constexpr double kWeightBytesThatStay = 19.5e6;

double drifting_boxes(const Work& work) {
  constexpr double kLongestDrift = 256;
  return std::min(work.boxes, kLongestDrift);
}

// The token tiles that one wave takes.
double wave_token_jobs(const Plan& plan, const Work& work) {
  const int64_t clusters = plan.schedule.ctas / plan.cluster.ctas;
  const double filled =
      static_cast<double>(clusters) / static_cast<double>(work.jobs.along_weights);
  return std::min(static_cast<double>(work.jobs.along_tokens),
                  std::max(1.0 * plan.schedule.band_tiles, filled));
}

// For an operand whose first and last readers are so many jobs apart.
double on_both_sides(const Plan& plan, const Work& work, double apart) {
  return kOnBothSides * drift(work) * apart /
         (apart + (plan.cluster.ctas > 1 ? kClustersToTheOtherSide : kCtasToTheOtherSide));
}

// Two boxes of a ragged row share a line, which a streamed operand may lose between its readers.
double lost_half_lines(const Work& work, double readers) {
  if (!work.is_ragged) return 0;
  return kLostHalfLinesABox * drifting_boxes(work) * fourth_power(work.busy_share) *
         (1 - (1 / readers));
}

double weight_passes(const Plan& plan, const Shape& shape, const Work& work) {
  const int band = plan.schedule.band_tiles;
  const int run_boxes = plan.pipeline.run_stages * plan.pipeline.stage_k / kBoxK;
  const double passes = 1 + (kWeightsInShortRuns / run_boxes) +
                        (run_boxes > 1 && run_boxes % 2 == 1 ? kWeightsInOddRuns : 0);
  if (work.jobs.along_tokens <= band) {
    return passes + on_both_sides(plan, work, band - 1) + lost_half_lines(work, band);
  }
  const auto bands = static_cast<double>(ceil_div<int64_t>(work.jobs.along_tokens, band));
  const double apart = wave_token_jobs(plan, work) > band
                           ? static_cast<double>(band * work.jobs.along_weights)
                           : band - 1;
  const double missed = 1 / (1 + fourth_power(kWeightBytesThatStay / weight_bytes(shape)));
  return passes + on_both_sides(plan, work, apart) +
         (weight_bytes(shape) > kLargestKeptWeightBytes ? kKeptInL2 : 0) +
         (kWeightsForAnotherBand * missed * (std::min(bands, work.waves) - 1));
}

// Clusters go round eight groups, so a band that divides eight keeps each token tile to its own.
bool meets_one_group(const Plan& plan, const Work& work) {
  const int band = plan.schedule.band_tiles;
  return plan.cluster.ctas > 1 && band > 1 && kGroups % band == 0 &&
         wave_token_jobs(plan, work) <= band;
}

// SMs are built in twos, and lone CTAs are served most evenly if they take one of each, or both.
double unevenness(const Plan& plan, const Work& work, const Gpu& gpu) {
  const double sms = gpu.sm_count + gpu.withheld_sms;
  const double idle = 1 - (plan.schedule.ctas / sms);
  const bool lone = plan.cluster.ctas == 1;
  return (kUnevenAnIdleShare * idle * (lone && 2 * idle >= 1 ? kUnevenIfOneOfTwo : 1)) +
         (lone ? kUnevenIfLone : 0) +
         (plan.pipeline.drains ? kUnevenIfDrained * work.stages_a_box : 0);
}

double token_passes(const Plan& plan, const Work& work) {
  const auto readers = static_cast<double>(work.jobs.along_weights);
  const double apart = meets_one_group(plan, work) ? 0 : (readers - 1) * plan.schedule.band_tiles;
  return 1 + (kTokensInShortRuns * work.stages_a_box) + on_both_sides(plan, work, apart) +
         (plan.schedule.streams_tokens ? lost_half_lines(work, readers) : kKeptInL2);
}

}  // namespace

double drift(const Work& work) { return 1 + (kDriftABox * drifting_boxes(work)); }

// The last wave's results are not in it: nothing hides those.
double dram_ns(const Plan& plan, const Shape& shape, const Work& work, const Gpu& gpu) {
  const auto m = static_cast<double>(shape.m);
  const double token_bytes = kElementBytes * m * static_cast<double>(shape.k);
  const double read = (weight_passes(plan, shape, work) * weight_bytes(shape)) +
                      (token_passes(plan, work) * token_bytes);
  const double written = kElementBytes * m * static_cast<double>(shape.n) * (1 - (1 / work.waves));
  const double bytes =
      (kReadByte * read * (work.is_ragged ? 1 + (kRaggedInShortRuns * work.stages_a_box) : 1)) +
      (written * (work.splits_sectors ? kResultByteInSplitSectors : kResultByte));
  return bytes * (1 + unevenness(plan, work, gpu)) / gpu.dram_bytes_per_ns;
}

// One group of a card may be small, and then takes a single cluster.
bool fills_a_group(const Plan& plan) {
  const int clusters = plan.schedule.ctas / plan.cluster.ctas;
  return ceil_div(clusters - 1, kGroups - 1) * plan.cluster.ctas >= kGroupSms;
}

double rows_into_a_group(const Plan& plan, const Work& work) {
  constexpr double kLargestGroupSms = 18;
  const auto all_weight_jobs = static_cast<double>(work.jobs.along_weights);
  const double band = plan.schedule.band_tiles;
  ByOperand<double> jobs{};
  if (plan.cluster.ctas > 1) {
    const double clusters = kGroupSms / plan.cluster.ctas;
    jobs = {std::min(clusters, all_weight_jobs), std::min(clusters, wave_token_jobs(plan, work))};
  } else {
    jobs.weights = std::min(1 + ((kLargestGroupSms - 1) / band), all_weight_jobs);
    jobs.tokens = std::clamp(kLargestGroupSms / jobs.weights, std::min(band, kLargestGroupSms),
                             static_cast<double>(work.jobs.along_tokens));
  }
  const ByOperand<int> tiles = cluster_tiles(plan);
  const double rows = (jobs.weights * tiles.weights * work.tile.weights) +
                      (jobs.tokens * tiles.tokens * work.tile.tokens);
  return rows * grid_of(plan).y * work.busy_share / kGroupSms;
}

}  // namespace solgemm::internal::hopper
