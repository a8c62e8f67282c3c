// Times named callables against each other:
//
//   const Stream stream = make_stream();
//   const DeviceOperands memory(capacity_for(cases));
//   ColdTimer timer(capacity_for(cases), stream.get());
//   timer.time(problem, memory.generate(problem, stream.get()), contenders, Repeats{});
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "case.h"
#include "gpu/activity_trace.h"
#include "gpu/resources.h"
#include "results.h"

namespace solgemm::cli {

// Queues its work on the stream, for operands that differ from call to call.
using Launch = std::function<void(const Operands&, cudaStream_t)>;

struct Contender {
  std::string name;
  Launch launch;
};

// GPU memory for the operands of any one case.
class DeviceOperands {
 public:
  explicit DeviceOperands(const Capacity& capacity, size_t spare_elements = 0);

  // Queues the making of the case's random inputs.
  Operands generate(const Case& problem, cudaStream_t stream) const;

  // Queues a copy of the inputs to `shift` elements into this memory, and zeroes the output there.
  Operands copy(const Case& problem, const Operands& source, size_t shift,
                cudaStream_t stream) const;

 private:
  [[nodiscard]] Operands at(const Case& problem, size_t shift) const;

  DeviceArray<uint16_t> tokens_;
  DeviceArray<uint16_t> weights_;
  DeviceArray<uint16_t> bias_;
  DeviceArray<uint16_t> output_;
};

class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  virtual ~Timer() = default;

  // Each iteration runs every contender once, starting one further on than the last did.
  std::vector<Timing> time(const Case& problem, const Operands& operands,
                           std::span<const Contender> contenders, Repeats repeats);

  [[nodiscard]] virtual Clock clock() const = 0;

 protected:
  struct Turn {
    size_t contender = 0;
    int iteration = 0;  // warm-ups included
  };
  using Sample = ActivityTrace::Span;

  // A sample for each turn.
  virtual std::vector<Sample> sample(const Case& problem, const Operands& operands,
                                     std::span<const Contender> contenders,
                                     std::span<const Turn> turns) = 0;
};

// SOL-ExecBench's protocol. Before each call the operands move, and L2 is filled with dirty lines.
class ColdTimer : public Timer {
 public:
  // Falls back to events if CUPTI is refused.
  ColdTimer(const Capacity& capacity, cudaStream_t stream, Clock wanted = Clock::kCupti);

  [[nodiscard]] Clock clock() const override { return trace_ ? Clock::kCupti : Clock::kEvents; }

  // Why it fell back; empty if it did not.
  [[nodiscard]] const std::string& cupti_refusal() const { return cupti_refusal_; }

 protected:
  std::vector<Sample> sample(const Case& problem, const Operands& operands,
                             std::span<const Contender> contenders,
                             std::span<const Turn> turns) override;

 private:
  void flush_l2() const;

  cudaStream_t stream_;
  DeviceOperands pool_;
  size_t flush_bytes_;
  DeviceArray<uint8_t> flush_buffer_;
  std::optional<ActivityTrace> trace_;
  std::string cupti_refusal_;
};

// As a server runs: calls back to back in a CUDA graph, each on another weight, with no flush. A
// sample is one replay's time by events, per call.
class GraphTimer : public Timer {
 public:
  GraphTimer(std::span<const Case> cases, cudaStream_t stream);

  [[nodiscard]] Clock clock() const override { return Clock::kEvents; }

 protected:
  std::vector<Sample> sample(const Case& problem, const Operands& operands,
                             std::span<const Contender> contenders,
                             std::span<const Turn> turns) override;

 private:
  cudaStream_t stream_;
  DeviceArray<uint16_t> weights_;
};

struct Race {
  std::vector<Timing> heats;  // of every contender
  std::vector<Timing> final;  // of the first contender and the fastest few
};

// Two rounds, so that noise does not pick the winner from a large field.
Race race(Timer& timer, const Case& problem, const Operands& operands,
          std::span<const Contender> contenders, Repeats heats, Repeats final);

}  // namespace solgemm::cli
