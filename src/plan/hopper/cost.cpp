// The constants are clocks unless named otherwise. docs/kernels.md says how they are fitted.
#include "plan/hopper/cost.h"

#include "plan/hopper/geometry.h"
#include "plan/hopper/traffic.h"
#include "plan/smooth_max.h"

namespace solgemm::internal::hopper {
namespace {

constexpr double kClocksPerNs = 1.75;

// Of a box.
constexpr double kMma = 0.862;  // of the nominal time, at the clock above
constexpr double kSharedReadARow = 0.899;
constexpr double kSharedWriteARow = 0.105;
constexpr double kChainAConsumer = 44.6;
constexpr double kChainAStage = 169;
constexpr double kChainACopy = 303;
constexpr double kChainIfPacked = 160;
constexpr double kDrainAlone = 108;  // for each stage
constexpr double kDrainBesideAnother = 22.5;
constexpr double kFetchARow = 0.317;
constexpr double kFetchAToken = 0.402;
constexpr double kFetchIfOffLines = 1.24;  // times as long
constexpr double kFetchIfOffSectors = 9.53;
constexpr double kL2ARow = 0.658;  // with every SM at work
constexpr double kL2AGroupRow = 1.91;
constexpr double kCrowdingAGroupRow = 0.559;
constexpr double kCrowdingARowInAFullGroup = 0.463;
constexpr double kCrowdingARaggedGroupRow = 0.367;  // these two for lone CTAs
constexpr double kCrowdingARaggedStreamRow = 0.364;
// Of a copy; the stages in flight share it.
constexpr double kLatency = 936;
constexpr double kLatencyOfBusyDram = 824;
constexpr double kLatencyALine = 2.05;
constexpr double kStagesHeld = 0.427;
constexpr double kRingsNotWaitedFor = 0.727;
// Of a tile.
constexpr double kPaddingARow = 1.48;  // for each box past K
constexpr double kTile = 1050;
constexpr double kTileAWidth = 2.97;
constexpr double kTileAPlainWidth = 3.75;
constexpr double kPart = 120;
constexpr double kShareSavedByATail = 0.574;  // of the tokens that its tile lacks
// The time that the power limit allows for a box.
constexpr double kPowerOfMma = 0.962;
constexpr double kPowerAFetchedRow = 0.544;
constexpr double kPowerOfAnIdleSm = 0.757;
constexpr double kPowerFreeNs = 11200;
// Exposed.
constexpr double kStart = 2050;
constexpr double kStartingEverySm = 841;
constexpr double kStartingAPair = 262;
constexpr double kStartingAStage = 74.8;
constexpr double kNothingPrefetched = 817;
constexpr double kBoxesWorthPrefetching = 16;
constexpr double kFirstStageALine = 1.91;
constexpr double kFirstStageABox = 30.3;
constexpr double kLastStoresAWidth = 5.6;
constexpr double kLastStoresAPlainWidth = 6.62;
constexpr double kLastStoresALine = 2.33;  // with every SM at work
constexpr double kLastStoresALineInSplitSectors = 4.96;
constexpr double kStoringATileTwice = 229;
constexpr double kColdTail = 1010;
constexpr double kExchangeAPart = 154;
constexpr double kExchangeAWidth = 2.78;
constexpr double kExchangeAPacket = 22;

double nominal_mma_clocks(const Plan& plan, const Gpu& gpu) {
  return 2 * consumers(plan) * mma_width(plan) * tensor_slowness(gpu);
}

// Rows are taken to follow one another without a gap.
double fetch_slowness(const Shape& shape) {
  if (shape.k % kBoxK == 0) return 1;
  return shape.k % kMmaK == 0 ? kFetchIfOffLines : kFetchIfOffSectors;
}

// How much of a tile the last one shares with its neighbour.
double overlap(int64_t all, int each) {
  return all <= each ? 0
                     : 1.0 * (round_up(static_cast<int>(all), each) - static_cast<int>(all)) / each;
}

class Model {
 public:
  Model(const Plan& plan, const Shape& shape, const Gpu& gpu)
      : plan_(plan),
        shape_(shape),
        gpu_(gpu),
        work_(work_of(plan, shape, gpu)),
        stage_boxes_(plan.pipeline.stage_k / kBoxK),
        stages_(std::max(
            2.0, std::min(work_.waves * work_.boxes * work_.stages_a_box,
                          1.0 * std::min(kMaxStages, ring_boxes(plan, gpu) / stage_boxes_)))),
        dram_ns_(dram_ns(plan, shape, work_, gpu)) {}

  [[nodiscard]] Cost cost() const {
    const double tiles = work_.waves - (kShareSavedByATail * lacking_in_tail(plan_));
    return {.sms = eighth_root(eighth_power(tiles * tile_clocks() / kClocksPerNs) +
                               eighth_power(power_ns(tiles))),
            .dram = dram_ns_,
            .exposed = (start_clocks() + end_clocks()) / kClocksPerNs};
  }

 private:
  [[nodiscard]] double tile_rows() const { return work_.tile.weights + work_.tile.tokens; }
  [[nodiscard]] double fetched_rows() const { return work_.fetched.weights + work_.fetched.tokens; }
  [[nodiscard]] bool is_plain() const { return plan_.tile.form == Form::kPlain; }
  [[nodiscard]] double drains() const { return plan_.pipeline.drains ? work_.stages_a_box : 0; }

  // One consumer's instructions, and the producer's where it fetches box by box.
  [[nodiscard]] double chain_clocks() const {
    const bool by_box = work_.is_ragged && sharers(plan_).weights > 1;
    return (kChainAConsumer * consumers(plan_)) + (kChainAStage * work_.stages_a_box) +
           (kDrainAlone * drains()) + (by_box ? kChainACopy * (1 - work_.stages_a_box) : 0) +
           (shape_.format == WeightFormat::kPacked ? kChainIfPacked : 0);
  }

  [[nodiscard]] double latency_clocks(double busy_box_clocks) const {
    const double boxes = work_.waves * work_.boxes;
    const double dram_load = std::min(1.0, dram_ns_ * kClocksPerNs / (boxes * busy_box_clocks));
    const double latency =
        kLatency + (kLatencyOfBusyDram * dram_load) + (kLatencyALine * tile_rows() * stage_boxes_);
    const double waited = std::max(0.0, 1 - (kRingsNotWaitedFor * stages_ * stage_boxes_ / boxes));
    return latency * waited /
           ((stages_ - (plan_.pipeline.drains ? 0 : kStagesHeld)) * stage_boxes_);
  }

  // What the other SMs' traffic adds to a box, whichever limit it has.
  [[nodiscard]] double crowding_clocks(double group_rows) const {
    double clocks = kCrowdingAGroupRow * drift(work_) * group_rows;
    if (plan_.cluster.splits_k && fills_a_group(plan_))
      clocks += kCrowdingARowInAFullGroup * fetched_rows();
    if (!work_.is_ragged || plan_.cluster.ctas > 1) return clocks;
    const bool streams = plan_.schedule.streams_tokens && work_.jobs.along_tokens > 1;
    return clocks + (kCrowdingARaggedGroupRow * group_rows) +
           (streams ? kCrowdingARaggedStreamRow * fetched_rows() * work_.busy_share : 0);
  }

  // A smooth maximum of the six things that can limit an SM.
  [[nodiscard]] double box_clocks() const {
    const double mma = (kMma * nominal_mma_clocks(plan_, gpu_)) +
                       (drains() * (consumers(plan_) == 1 ? kDrainAlone : kDrainBesideAnother));
    const double shared = (kSharedReadARow * consumers(plan_) * (kMmaRows + mma_width(plan_))) +
                          (kSharedWriteARow * tile_rows());
    const double fetch = fetch_slowness(shape_) * ((kFetchARow * work_.fetched.weights) +
                                                   (kFetchAToken * work_.fetched.tokens));
    const double group_rows = rows_into_a_group(plan_, work_);
    const double l2 = (kL2ARow * fetched_rows() * work_.busy_share) + (kL2AGroupRow * group_rows);
    return eighth_root(eighth_power(mma) + eighth_power(shared) + eighth_power(chain_clocks()) +
                       eighth_power(fetch) + eighth_power(l2) +
                       eighth_power(latency_clocks(std::max(mma, shared)))) +
           crowding_clocks(group_rows);
  }

  [[nodiscard]] double tile_clocks() const {
    const int parts_in_turn = plan_.cluster.splits_k ? 0 : plan_.parts.count;
    return (box_clocks() * work_.boxes) + (kPaddingARow * fetched_rows() * work_.padding_boxes) +
           kTile + ((is_plain() ? kTileAPlainWidth : kTileAWidth) * mma_width(plan_)) +
           (kPart * parts_in_turn);
  }

  // A short call ends before the clock falls.
  [[nodiscard]] double power_ns(double tiles) const {
    const double busy = work_.waves * work_.busy_share;
    const double box =
        (kPowerOfMma * nominal_mma_clocks(plan_, gpu_)) + (kPowerAFetchedRow * fetched_rows());
    const double ns =
        (busy + (kPowerOfAnIdleSm * (tiles - busy))) * work_.boxes * box / kClocksPerNs;
    return ns * ns / (ns + kPowerFreeNs);
  }

  [[nodiscard]] double start_clocks() const {
    const auto all_rows = static_cast<double>(std::max(weight_rows(shape_), shape_.m));
    const double prefetched = kWarpgroupThreads * grid_of(plan_).x /
                              (all_rows * std::min(work_.boxes, kBoxesWorthPrefetching));
    return kStart + (kNothingPrefetched * std::max(0.0, 1 - prefetched)) +
           (kStartingEverySm * work_.busy_share) +
           (plan_.cluster.neighbours() > 1 ? kStartingAPair : 0) + (kStartingAStage * stages_) +
           (((kFirstStageALine * tile_rows()) + kFirstStageABox) * stage_boxes_);
  }

  [[nodiscard]] double exchange_clocks() const {
    const double packets =
        1.0 * plan_.tile.rows * plan_.tile.tokens / (kPacketRows * kPacketTokens);
    return (kExchangeAPart * plan_.parts.count) + (kExchangeAWidth * mma_width(plan_)) +
           (kExchangeAPacket * packets);
  }

  [[nodiscard]] double last_stores_clocks() const {
    const double a_width = is_plain() ? kLastStoresAPlainWidth : kLastStoresAWidth;
    const double a_line = work_.splits_sectors ? kLastStoresALineInSplitSectors : kLastStoresALine;
    const double lines = work_.tile.tokens * tile_columns(plan_, shape_) / kBoxK;
    return (a_width * mma_width(plan_) * consumers(plan_)) + (a_line * lines * work_.busy_share);
  }

  [[nodiscard]] double end_clocks() const {
    const double twice =
        overlap(shape_.m, plan_.tile.tokens) + overlap(shape_.n, tile_columns(plan_, shape_));
    return (plan_.cluster.splits_k ? exchange_clocks() : last_stores_clocks()) +
           (kStoringATileTwice * twice) + (plan_.schedule.tail_tokens > 0 ? kColdTail : 0);
  }

  const Plan& plan_;
  const Shape& shape_;
  const Gpu& gpu_;
  Work work_;
  int stage_boxes_;
  double stages_;
  double dram_ns_;
};

}  // namespace

double Cost::total() const { return fourth_root(fourth_power(sms) + fourth_power(dram)) + exposed; }

int ring_boxes(const Plan& plan, const Gpu& gpu) {
  return (gpu.shared_bytes - kControlBytes - result_bytes(plan)) /
         ((plan.tile.rows + plan.tile.tokens) * kLineBytes);
}

Cost cost_of(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  return Model(plan, shape, gpu).cost();
}

}  // namespace solgemm::internal::hopper
