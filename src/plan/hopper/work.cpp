#include "plan/hopper/work.h"

#include "plan/hopper/variants.h"
#include "plan/planning.h"
#include "plan/smooth_max.h"

namespace solgemm::internal::hopper {
namespace {

constexpr int kGpcs = 8;
constexpr double kGpcSms = 16;
constexpr double kLargestGpcSms = 18;
constexpr double kL2PartitionBytes = 25e6;
constexpr int kSectorElements = 16;
constexpr double kBoxesWorthPrefetching = 16;

// How the jobs of a wave lie in C.
struct Wave {
  ByOperand<double> jobs;  // of the whole call
  double band;
  double bands;
  double token_jobs;  // of one wave
};

Wave wave_of(const Plan& plan, const Shape& shape) {
  const JobGrid grid = job_grid(plan, shape);
  const ByOperand<double> jobs{static_cast<double>(grid.along_weights),
                               static_cast<double>(grid.along_tokens)};
  const double band = plan.schedule.band_tiles;
  const double filled = 1.0 * plan.schedule.ctas / plan.cluster.ctas / jobs.weights;
  return {jobs, band, std::ceil(jobs.tokens / band), std::min(jobs.tokens, std::max(band, filled))};
}

// The different jobs, along each operand, that one GPC has at a time.
ByOperand<double> jobs_of_a_gpc(const Plan& plan, const Wave& wave) {
  if (plan.cluster.ctas > 1) {
    const double clusters = kGpcSms / plan.cluster.ctas;
    return {std::min(clusters, wave.jobs.weights), std::min(clusters, wave.token_jobs)};
  }
  const double weights = std::min(1 + ((kLargestGpcSms - 1) / wave.band), wave.jobs.weights);
  return {weights, std::clamp(kLargestGpcSms / weights, std::min(wave.band, kLargestGpcSms),
                              wave.jobs.tokens)};
}

ByOperand<double> other_gpcs(const Plan& plan, const Wave& wave) {
  const bool lone = plan.cluster.ctas == 1;
  // `apart` counts the jobs from a line's first reader to its last.
  const auto others = [&](double readers, double apart) {
    return std::min({readers - 1, kGpcs - 1.0, apart / (lone ? kGpcSms : 1)});
  };
  const bool one_band = wave.token_jobs <= wave.band;
  // Clusters go round the GPCs, so a band that divides them keeps each token tile to its own.
  const bool tokens_stay =
      !lone && one_band && wave.band > 1 && kGpcs % plan.schedule.band_tiles == 0;
  return {others(wave.jobs.tokens, one_band ? wave.band - 1 : wave.band * wave.jobs.weights),
          others(wave.jobs.weights, tokens_stay ? 0 : (wave.jobs.weights - 1) * wave.band)};
}

ByOperand<Traffic> traffic_of(const Plan& plan, const Shape& shape, const Wave& wave) {
  const auto m = static_cast<double>(shape.m);
  const double weight_lines =
      plan.tile.rows * traits_of(shape.format).bytes_per_weight() / kElementBytes;
  const double token_lines = std::min<double>(plan.tile.tokens, m);
  const ByOperand<int> shares = sharers(plan);
  const ByOperand<int> tiles = cluster_tiles(plan);
  const ByOperand<double> gpc_jobs = jobs_of_a_gpc(plan, wave);
  const ByOperand<double> others = other_gpcs(plan, wave);
  const double per_sm = grid_of(plan).y / kGpcSms;
  const bool ragged = shape.k % kBoxK != 0;
  return {{.bytes = weight_bytes(shape),
           .tile_lines = weight_lines,
           .fetched_lines = weight_lines / shares.weights,
           .gpc_lines = gpc_jobs.weights * tiles.weights * weight_lines * per_sm,
           .other_gpcs = others.weights,
           .streamed_rereads = wave.bands == 1 ? 1 - (1 / wave.band) : 0,
           .is_ragged = ragged && shape.format == WeightFormat::kDense},
          {.bytes = kElementBytes * m * static_cast<double>(shape.k),
           .tile_lines = token_lines,
           .fetched_lines = token_lines / shares.tokens,
           .gpc_lines = gpc_jobs.tokens * tiles.tokens * token_lines * per_sm,
           .other_gpcs = others.tokens,
           .streamed_rereads = plan.schedule.streams_tokens ? 1 - (1 / wave.jobs.weights) : 0,
           .is_ragged = ragged}};
}

void add_schedule(const Plan& plan, const Shape& shape, const Gpu& gpu, const Wave& wave,
                  Work& work) {
  const double sms = gpu.sm_count + gpu.withheld_sms;
  const int clusters = plan.schedule.ctas / plan.cluster.ctas;
  work.waves = static_cast<double>(waves(plan, shape, gpu));
  work.tail_narrowing = lacking_in_tail(plan);
  work.busy_share = wave.jobs.weights * wave.jobs.tokens * plan.cluster.ctas / (work.waves * sms);
  work.is_lone = plan.cluster.ctas == 1;
  work.is_pair = plan.cluster.neighbours() > 1;
  // SMs are built in twos, and lone CTAs are served evenly if they take one of each.
  const double idle = 1 - (plan.schedule.ctas / sms);
  work.uneven_share = work.is_lone && 2 * idle >= 1 ? 0 : idle;
  const double missed = 1 / (1 + fourth_power(kL2PartitionBytes / weight_bytes(shape)));
  work.weight_rereads = missed * (std::min(wave.bands, work.waves) - 1);
  work.waves_split_bands =
      wave.bands == 1 && work.waves > 1 && clusters % plan.schedule.band_tiles != 0;
  work.cluster_splits = plan.cluster.splits_k ? plan.cluster.ctas : 0;
  // One GPC of a card may be small, and then takes a single cluster.
  work.fills_a_gpc = ceil_div(clusters - 1, kGpcs - 1) * work.cluster_splits >= kGpcSms;
}

void add_tile(const Plan& plan, const Shape& shape, const Gpu& gpu, Work& work) {
  const int k = own_k(plan, shape);
  const int padded_k = round_up(k, plan.pipeline.run_stages * plan.pipeline.stage_k);
  const int columns = tile_columns(plan, shape);
  work.boxes = 1.0 * padded_k / kBoxK;
  work.padding_share = 1 - (1.0 * k / padded_k);
  work.tensor_clocks = tensor_clocks_per_box(plan, gpu);
  work.consumers = consumers(plan);
  work.blocks = blocks(plan);
  work.width = mma_width(plan);
  work.is_plain = plan.tile.form == Form::kPlain;
  work.is_gated = shape.epilogue.gated();
  work.decoded_groups = work.decodes ? work.blocks * (is_thin(plan) ? 1 : 2) : 0;
  work.stored_lines =
      (columns % kSectorElements == 0 ? 1 : 2) * work.traffic.tokens.tile_lines * columns / kBoxK;
  work.packets = 1.0 * plan.tile.rows * plan.tile.tokens / (kPacketRows * kPacketTokens);
}

void add_pipeline(const Plan& plan, const Shape& shape, Work& work) {
  const PipelinePlan& pipeline = plan.pipeline;
  work.stage_boxes = pipeline.stage_k / kBoxK;
  work.run_boxes = pipeline.run_stages * work.stage_boxes;
  work.stages = pipeline.stages;
  work.stages_in_flight = (pipeline.stages + pipeline.token_stages()) / 2.0;
  const bool by_box = work.traffic.weights.is_ragged && sharers(plan).weights > 1;
  work.extra_copies = by_box ? 1 - (1.0 / work.stage_boxes) : 0;
  const double first_lines = static_cast<double>(std::max(weight_rows(shape), shape.m)) *
                             std::min(work.boxes, kBoxesWorthPrefetching);
  work.unprefetched_share = std::max(0.0, 1 - (kWarpgroupThreads * grid_of(plan).x / first_lines));
}

}  // namespace

double tensor_clocks_per_box(const Plan& plan, const Gpu& gpu) {
  return 2.0 * consumers(plan) * blocks(plan) * kMmaRows * mma_width(plan) * kBoxK /
         gpu.tensor_rate;
}

Work work_of(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  const Wave wave = wave_of(plan, shape);
  Work work{};
  work.traffic = traffic_of(plan, shape, wave);
  work.dram_bytes_per_clock = gpu.dram_bytes_per_ns / kClocksPerNs;
  work.decodes = shape.format != WeightFormat::kDense;
  work.rows_split_sectors = shape.k % kSectorElements != 0;
  add_schedule(plan, shape, gpu, wave, work);
  add_tile(plan, shape, gpu, work);
  add_pipeline(plan, shape, work);
  return work;
}

}  // namespace solgemm::internal::hopper
