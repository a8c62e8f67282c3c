#include "plan/hopper/cost.h"

#include "plan/hopper/fitted.h"
#include "plan/hopper/geometry.h"
#include "plan/smooth_max.h"

namespace solgemm::internal::hopper {
namespace {

// Past this, the readers of a line drift no further apart.
constexpr double kLongestDriftBoxes = 256;

constexpr double only_if(bool condition, double value) { return condition ? value : 0; }

// Every time is in clocks.
class Model {
 public:
  Model(const Work& work, const Constants& constants) : work_(work), fit_(constants) {}

  [[nodiscard]] double call() const {
    const double dram = dram_time();
    const double tiles = work_.waves - (fit_.tail_saving * work_.tail_narrowing);
    const double sms = eighth_root(eighth_power(tiles * tile(dram)) + eighth_power(power(tiles)));
    return start() + fourth_root(fourth_power(sms) + fourth_power(dram)) + end();
  }

 private:
  [[nodiscard]] double lines(double Traffic::* kind) const {
    return work_.traffic.weights.*kind + work_.traffic.tokens.*kind;
  }

  [[nodiscard]] double ragged_lines(double Traffic::* kind) const {
    const auto& [weights, tokens] = work_.traffic;
    return only_if(weights.is_ragged, weights.*kind) + only_if(tokens.is_ragged, tokens.*kind);
  }

  [[nodiscard]] double drift() const { return std::min(work_.boxes, kLongestDriftBoxes); }

  [[nodiscard]] double passes_over(const Traffic& operand) const {
    const double lost = fit_.ragged_reread_per_box * drift() * fourth_power(work_.busy_share);
    return 1 + (fit_.reread_per_gpc * operand.other_gpcs) +
           only_if(operand.is_ragged, lost * operand.streamed_rereads);
  }

  [[nodiscard]] double dram_time() const {
    const auto& [weights, tokens] = work_.traffic;
    const double scattered = work_.decodes ? fit_.packed_regions * (1 - (1 / work_.waves))
                                           : fit_.short_runs / work_.run_boxes;
    const double weight_passes = passes_over(weights) + scattered +
                                 (fit_.reread_per_band * work_.weight_rereads) +
                                 only_if(work_.waves_split_bands, fit_.reread_if_band_split);
    const double bytes = (weight_passes * weights.bytes) + (passes_over(tokens) * tokens.bytes);
    const double gaps = (fit_.uneven_if_idle * work_.uneven_share) +
                        only_if(work_.is_lone && !work_.decodes, fit_.uneven_if_lone) +
                        (fit_.padding * work_.padding_share);
    return fit_.dram_slowness * (1 + gaps) * bytes / work_.dram_bytes_per_clock;
  }

  [[nodiscard]] double shared_memory_limit() const {
    return work_.consumers * work_.blocks *
           ((fit_.shared_per_line * (kMmaRows + work_.width)) +
            only_if(work_.decodes, fit_.shared_per_decode));
  }

  [[nodiscard]] double issue_limit() const {
    const Traffic& tokens = work_.traffic.tokens;
    return (fit_.issue_per_consumer * work_.consumers) +
           (fit_.issue_per_stage / work_.stage_boxes) + (fit_.issue_per_copy * work_.extra_copies) +
           (fit_.issue_per_decode * work_.decoded_groups) +
           only_if(tokens.is_ragged,
                   fit_.issue_per_ragged_token * tokens.fetched_lines * work_.busy_share);
  }

  [[nodiscard]] double tma_limit() const {
    const double line = fit_.tma_per_split_line + (fit_.tma_per_busy_split_line * work_.busy_share);
    return only_if(work_.rows_split_sectors, line * ragged_lines(&Traffic::fetched_lines));
  }

  [[nodiscard]] double l2_limit() const {
    const double gpc_line = fit_.l2_per_gpc_line + (fit_.l2_per_gpc_line_and_box * drift());
    return work_.busy_share * ((fit_.l2_per_line * lines(&Traffic::fetched_lines)) +
                               (gpc_line * lines(&Traffic::gpc_lines)));
  }

  // `busy_box` is the time of a box whose operands are always there.
  [[nodiscard]] double latency_limit(double dram, double busy_box) const {
    const double boxes = work_.waves * work_.boxes;
    const double dram_load = std::min(1.0, dram / (boxes * busy_box));
    const double latency =
        (fit_.latency_of_busy_dram * dram_load) +
        (fit_.latency_per_line * lines(&Traffic::tile_lines) * work_.stage_boxes);
    const double hidden = fit_.first_fill_hidden * work_.stages * work_.stage_boxes / boxes;
    return latency * std::max(0.0, 1 - hidden) / (work_.stages_in_flight * work_.stage_boxes);
  }

  [[nodiscard]] double contention() const {
    const double ragged = ragged_lines(&Traffic::gpc_lines) * work_.busy_share;
    return only_if(work_.is_pair, fit_.pair_per_box) +
           (fit_.decode_per_group * work_.decoded_groups * work_.consumers) +
           only_if(work_.fills_a_gpc, fit_.full_gpc_per_line * lines(&Traffic::fetched_lines)) +
           only_if(work_.is_lone, fit_.ragged_per_gpc_line * ragged);
  }

  [[nodiscard]] double box(double dram) const {
    const double mma = fit_.mma_slowness * work_.tensor_clocks;
    const double shared = shared_memory_limit();
    double powers = 0;
    for (const double limit : {mma, shared, issue_limit(), tma_limit(), l2_limit(),
                               latency_limit(dram, std::max(mma, shared))}) {
      powers += eighth_power(limit);
    }
    return eighth_root(powers) + contention();
  }

  [[nodiscard]] double tile(double dram) const {
    const double gate =
        only_if(work_.is_gated, fit_.swapped_gate_per_width * work_.consumers * work_.blocks);
    const double epilogue =
        fit_.tile_per_width + (work_.is_plain ? fit_.plain_tile_per_width : gate);
    return (work_.boxes * box(dram)) + fit_.per_tile + (epilogue * work_.width);
  }

  [[nodiscard]] double power(double tiles) const {
    const double time = tiles * work_.boxes *
                        ((fit_.power_of_mma * work_.tensor_clocks) +
                         (fit_.power_per_line * lines(&Traffic::fetched_lines)) +
                         (fit_.power_per_gpc_line * lines(&Traffic::gpc_lines)));
    return time * time / (time + fit_.power_free_clocks);
  }

  [[nodiscard]] double start() const {
    return fit_.start + (fit_.start_of_every_sm * work_.busy_share) +
           only_if(work_.is_pair, fit_.start_of_pair) +
           only_if(work_.decodes, fit_.start_of_decoding) + (fit_.start_per_stage * work_.stages) +
           (fit_.start_per_line * lines(&Traffic::tile_lines) * work_.stage_boxes) +
           (fit_.start_unprefetched * work_.unprefetched_share);
  }

  [[nodiscard]] double end() const {
    if (work_.cluster_splits > 0) {
      return (fit_.exchange_per_split * work_.cluster_splits) +
             (fit_.exchange_per_packet * work_.packets);
    }
    return (fit_.last_store_per_width * work_.width * work_.consumers * work_.blocks) +
           (fit_.last_store_per_line * work_.stored_lines * work_.busy_share);
  }

  const Work& work_;
  const Constants& fit_;
};

}  // namespace

double ns_of(const Work& work, const Constants& constants) {
  return Model(work, constants).call() / kClocksPerNs;
}

double modelled_ns(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return ns_of(work_of(plan, shape, gpu), kFitted);
}

}  // namespace solgemm::internal::hopper
