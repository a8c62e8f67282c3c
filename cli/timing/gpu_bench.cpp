#include "timing/gpu_bench.h"

#include <algorithm>
#include <utility>

namespace solgemm::cli {

GpuBench::GpuBench(const Protocol& wanted, std::span<const Case> cases, cudaStream_t stream)
    : protocol_(wanted) {
  if (wanted.mode == Mode::kGraph) {
    timer_ = std::make_unique<GraphTimer>(cases, stream);
  } else {
    auto timer = std::make_unique<ColdTimer>(capacity_for(cases), stream, wanted.clock);
    if (!timer->cupti_refusal().empty()) {
      note_ = "timing with events, which read longer than CUPTI's span: " + timer->cupti_refusal();
    }
    timer_ = std::move(timer);
  }
  protocol_.clock = timer_->clock();
}

std::vector<Timing> GpuBench::compare(const Case& problem, const Operands& operands,
                                      std::span<const Contender> contenders) const {
  std::vector<Timing> timings = timer_->time(problem, operands, contenders, protocol_.repeats);
  const auto floor = std::ranges::find(timings, kFloor, &Timing::name);
  if (floor == timings.end() || !protocol_.peak_tflops) return timings;
  const double tensor_us = problem.flops() / *protocol_.peak_tflops / 1e6;
  if (tensor_us > floor->median_us) {
    *floor = {.name = std::string(kFloor), .median_us = tensor_us, .modelled = true};
  }
  return timings;
}

Race GpuBench::tune(const Case& problem, const Operands& operands,
                    std::span<const Contender> plans) const {
  constexpr int kFinalFactor = 4;
  const Repeats heats = protocol_.repeats;
  const Repeats final{.warmups = heats.warmups, .iterations = kFinalFactor * heats.iterations};
  return race(*timer_, problem, operands, plans, heats, final);
}

}  // namespace solgemm::cli
