// No constant here was measured with this kernel: docs/blackwell.md has their sources. They are
// clocks unless named otherwise.
#include "plan/blackwell/cost.h"

#include "plan/blackwell/tiles.h"
#include "plan/planning.h"
#include "plan/smooth_max.h"

namespace solgemm::internal::blackwell {
namespace {

constexpr double kClocksPerNs = 1.5;
constexpr double kSharedBytesAClock = 128;
constexpr double kFillBytesAClock = 100;        // from L2 to one SM
constexpr double kCrowdedFillBytesAClock = 72;  // while all the others read too
constexpr double kDramShare = 0.95;             // of its peak, with no end of bytes in flight
constexpr double kBytesInFlight = 3.4e6;        // that reach 1 - 1 / e of that
constexpr double kRingBytesInFlight = 150e3;    // of a CTA
constexpr double kShortRuns = 1.035;            // times as long, if weights come one box at a time
// Exposed.
constexpr double kStart = 2500;
constexpr double kStartingEverySm = 640;
constexpr double kStartingACluster = 500;
constexpr double kLastStoresAColumn = 6;
constexpr double kExchangeAPacket = 42;

constexpr double kRowBytes = kMmaK * kElementBytes;  // that an MMA reads of each

// What one CTA fetches for one MMA.
double fetched_bytes(const Plan& plan, const Shape& shape) {
  const auto tokens = static_cast<double>(std::min<int64_t>(plan.tile.tokens, shape.m));
  return kRowBytes *
         ((1.0 * plan.tile.rows / sharers(plan).weights) + (tokens / sharers(plan).tokens));
}

// Half the height takes the tensor cores as long as the whole.
double mma_clocks(const Plan& plan, const Gpu& gpu) {
  const double width = mma_extent(plan.tile).n;
  const double reads = kRowBytes * (mma_height(plan) + (width / group_of(plan)));
  return std::max(2.0 * kLanes * width * kMmaK / gpu.tensor_rate, reads / kSharedBytesAClock);
}

// `fetched` counts what one CTA fetches in all, of which DRAM gives only a part.
double dram_ns(const Shape& shape, double fetched, const Gpu& gpu) {
  const double token_bytes = kElementBytes * static_cast<double>(shape.m);
  const double read = weight_bytes(shape) + (token_bytes * static_cast<double>(shape.k));
  const double in_flight = kRingBytesInFlight * read / fetched;
  const double rate = -std::expm1(-in_flight / kBytesInFlight) * kDramShare * gpu.dram_bytes_per_ns;
  return (read + (token_bytes * static_cast<double>(shape.n))) / rate;
}

// Of a tile that alone reads its weights, and leaves no room for longer runs.
double short_run_slowness(const Plan& plan, const Shape& shape, const Gpu& gpu) {
  if (shape.m > job_tokens(plan) || plan.parts.count > 1) return 1;
  return with_double_runs(plan, tile_demand(plan), shape, gpu) ? 1 : kShortRuns;
}

double exposed_clocks(const Plan& plan, double busy_share) {
  const double packets = 1.0 * receive_buffer_bytes(plan) / kPacketBytes;
  return kStart + (kStartingEverySm * busy_share) +
         (plan.cluster.ctas > 1 ? kStartingACluster : 0) +
         (kLastStoresAColumn * mma_extent(plan.tile).n) +
         (plan.cluster.splits_k ? kExchangeAPacket * packets : 0);
}

}  // namespace

// The limits meet in smooth maxima, as on Hopper: one that is near the largest already costs time.
double modelled_ns(const Plan& plan, const Shape& shape, const Gpu& card) {
  const Gpu gpu = filled_by(plan.cluster.ctas, card);
  const auto all_waves = static_cast<double>(waves(plan, shape, gpu));
  const double ctas =
      static_cast<double>(job_grid(plan, shape).count()) * plan.cluster.ctas / all_waves;
  const double busy_share = ctas / (gpu.sm_count + gpu.withheld_sms);
  const double fill_rate = std::min(kFillBytesAClock, kCrowdedFillBytesAClock / busy_share);
  const double bytes = fetched_bytes(plan, shape);
  const double mma =
      eighth_root(eighth_power(mma_clocks(plan, gpu)) + eighth_power(bytes / fill_rate));
  const double mmas =
      timed_waves(plan, kLoadColumns, shape, gpu) * own_boxes(plan, shape) * kBoxK / kMmaK;
  const double sms_ns = mmas * mma / kClocksPerNs;
  const double dram = short_run_slowness(plan, shape, gpu) * dram_ns(shape, mmas * bytes, gpu);
  return fourth_root(fourth_power(sms_ns) + fourth_power(dram)) +
         (exposed_clocks(plan, busy_share) / kClocksPerNs);
}

}  // namespace solgemm::internal::blackwell
