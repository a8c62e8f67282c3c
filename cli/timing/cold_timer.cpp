#include <array>
#include <random>
#include <stdexcept>

#include "gpu/fill.h"
#include "timing/timer.h"

namespace solgemm::cli {
namespace {

constexpr size_t kShiftBytes = 256;
constexpr size_t kShiftPlaces = 512;

// Where the operands lie in each iteration: a random multiple of 256 bytes on from the last.
std::vector<size_t> random_shifts(int iterations) {
  constexpr size_t kLongestMove = 8;
  std::mt19937 random(iterations);
  std::vector<size_t> shifts(iterations);
  size_t place = 0;
  for (size_t& shift : shifts) {
    place = (place + 1 + (random() % kLongestMove)) % kShiftPlaces;
    shift = place * kShiftBytes;
  }
  return shifts;
}

}  // namespace

ColdTimer::ColdTimer(const Capacity& capacity, cudaStream_t stream, Clock wanted)
    : stream_(stream),
      pool_(capacity, kShiftPlaces * kShiftBytes),
      flush_bytes_(size_t{2} * device_attribute(cudaDevAttrL2CacheSize)),
      flush_buffer_(allocate<uint8_t>(flush_bytes_)) {
  if (wanted != Clock::kCupti) return;
  try {
    // CUPTI can also accept every call and then record nothing, so try it.
    trace_.emplace();
    const uint64_t begin = ActivityTrace::now();
    flush_l2();
    const std::array probe{ActivityTrace::Window{.begin = begin, .end = ActivityTrace::now()}};
    synchronize(stream_);
    static_cast<void>(ActivityTrace::take_spans(probe));
  } catch (const std::runtime_error& refusal) {
    trace_.reset();
    cupti_refusal_ = refusal.what();
  }
}

void ColdTimer::flush_l2() const {
  // A MIG slice has no persisting lines and refuses this, which does no harm.
  if (cudaCtxResetPersistingL2Cache() != cudaSuccess) cudaGetLastError();
  fill_zero(flush_buffer_.get(), flush_bytes_, stream_);
}

std::vector<Timer::Sample> ColdTimer::sample(const Case& problem, const Operands& operands,
                                             std::span<const Contender> contenders,
                                             std::span<const Turn> turns) {
  const std::vector<size_t> shifts = random_shifts(turns.back().iteration + 1);
  const Event start = make_event();
  const Event end = make_event();
  std::vector<ActivityTrace::Window> windows;
  std::vector<Sample> event_samples;
  for (const Turn& turn : turns) {
    const Launch& launch = contenders[turn.contender].launch;
    const Operands moved = pool_.copy(problem, operands, shifts[turn.iteration], stream_);
    flush_l2();
    if (trace_) {
      const uint64_t begin = ActivityTrace::now();
      launch(moved, stream_);
      windows.push_back({.begin = begin, .end = ActivityTrace::now()});
      synchronize(stream_);
    } else {
      record(start, stream_);
      launch(moved, stream_);
      record(end, stream_);
      synchronize(stream_);
      event_samples.push_back({.microseconds = microseconds_between(start, end), .activities = {}});
    }
  }
  return trace_ ? ActivityTrace::take_spans(windows) : event_samples;
}

}  // namespace solgemm::cli
