#include "runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "cuda_backend.h"
#include "gpu/activation.h"
#include "gpu/card.h"
#include "gpu/cublas.h"
#include "gpu/floor.h"
#include "gpu/reference.h"
#include "gpu/timing.h"
#include "planner.h"
#include "summary.h"

namespace solgemm::cli {
namespace {

constexpr int kMostLtAlgorithms = 32;
constexpr Repeats kLtHeats{.warmups = 1, .iterations = 5};
constexpr Repeats kLtFinal{.warmups = 1, .iterations = 15};
constexpr int kTuneFinalFactor = 4;

solgemm_args cuda_args(const Case& problem, const Operands& operands, cudaStream_t stream,
                       uint32_t flags = 0) {
  solgemm_args args = gemm_args(problem, operands, SOLGEMM_CUDA);
  args.stream = stream;
  args.flags = flags;
  return args;
}

Launch default_launch(const Case& problem) {
  return [problem](const Operands& operands, cudaStream_t stream) {
    const solgemm_args args = cuda_args(problem, operands, stream);
    check_status(solgemm_gemm(&args));
  };
}

bool any_swiglu(std::span<const Case> cases) {
  return std::ranges::find(cases, Epilogue::kSwiglu, &Case::epilogue) != cases.end();
}

class GpuRunner : public Runner {
 public:
  GpuRunner(Settings settings, std::span<const Case> cases)
      : settings_(std::move(settings)),
        memory_(capacity_for(cases)),
        spare_output_(allocate<uint16_t>(capacity_for(cases).output * (any_swiglu(cases) ? 2 : 1))),
        reference_(cases, cublas_, stream_.get()) {
    if (!settings_.plan.empty()) {
      // Fails now, not halfway through, if the plan does not fit every case.
      for (const Case& problem : cases) internal::find_plan(problem.shape(), gpu_, settings_.plan);
    }
    if (settings_.command == Command::kVerify) return;
    start_timer(cases);
    if (settings_.command == Command::kBench && !has_floor_kernel(gpu_) &&
        std::erase(settings_.peers, kFloor) > 0) {
      notes_.emplace_back("there is no floor: its kernel needs compute capability 9.0 or later");
    }
  }

  void describe(Run& run) const override {
    run.device = card_.describe(gpu_, cublas_.version());
    run.protocol = settings_.protocol;
    run.protocol.peak_tflops = peak_tflops(gpu_);
    if (timer_) run.protocol.clock = timer_->clock();
    run.notes.insert(run.notes.end(), notes_.begin(), notes_.end());
  }

  CaseResult run(const Case& problem) override {
    const Operands operands = memory_.generate(problem, stream_.get());
    const bool forced = !settings_.plan.empty();
    const internal::Plan plan = internal::find_plan(
        problem.shape(), gpu_,
        forced ? settings_.plan : planned(cuda_args(problem, operands, stream_.get())));
    const Launch ours = forced ? plan_launch(problem, plan) : default_launch(problem);

    CaseResult result;
    result.problem = problem;
    result.plan = internal::plan_name(plan);
    run_poisoned(problem, ours, operands);
    result.verdict.fp64 = reference_.compare_with_fp64(problem, operands);
    result.verdict.cublas = reference_.compare_with_cublas(problem, operands);
    check_last_row_alone(plan.kernel, operands, result);

    if (settings_.command == Command::kBench) {
      bench(ours, plan, operands, result);
    } else {
      const std::vector<Contender> plans = candidates(problem, plan.kernel);
      check_plans(plans, operands, result);
      if (settings_.command == Command::kTune) tune(plans, operands, result);
    }
    if (timer_) result.sm_clock_mhz = card_.sm_clock_mhz();
    return result;
  }

 private:
  void start_timer(std::span<const Case> cases) {
    if (settings_.protocol.mode == Mode::kGraph) {
      timer_ = std::make_unique<GraphTimer>(cases, stream_.get());
      return;
    }
    auto timer =
        std::make_unique<ColdTimer>(capacity_for(cases), stream_.get(), settings_.protocol.clock);
    if (!timer->cupti_refusal().empty()) {
      notes_.push_back(fmt::format("timing with events, which read longer than CUPTI's span: {}",
                                   timer->cupti_refusal()));
    }
    timer_ = std::move(timer);
  }

  // Skips the search by name that the public call would repeat on every launch.
  [[nodiscard]] Launch plan_launch(const Case& problem, const internal::Plan& plan,
                                   uint32_t flags = 0) const {
    return [problem, plan, flags, gpu = gpu_](const Operands& operands, cudaStream_t stream) {
      internal::launch(internal::checked_problem(cuda_args(problem, operands, stream, flags)), plan,
                       gpu);
    };
  }

  [[nodiscard]] std::vector<Contender> candidates(const Case& problem,
                                                  internal::Kernel kernel) const {
    std::vector<Contender> contenders;
    for (const internal::Plan& plan : internal::candidate_plans(problem.shape(), gpu_, kernel)) {
      contenders.push_back(
          {.name = internal::plan_name(plan), .launch = plan_launch(problem, plan)});
    }
    return contenders;
  }

  void run_poisoned(const Case& problem, const Launch& launch, const Operands& operands) const {
    const size_t bytes = problem.m * problem.columns() * sizeof(uint16_t);
    check_cuda(cudaMemsetAsync(operands.output, kPoison & 0xff, bytes, stream_.get()),
               "poisoning the output");
    launch(operands, stream_.get());
    synchronize(stream_.get());
  }

  // Whether `launch` gives the bits that operands.output holds.
  [[nodiscard]] bool reproduces(const Case& problem, const Launch& launch,
                                const Operands& operands) const {
    Operands elsewhere = operands;
    elsewhere.output = spare_output_.get();
    run_poisoned(problem, launch, elsewhere);
    return reference_.same_bits(operands.output, elsewhere.output, problem.m * problem.columns());
  }

  void check_last_row_alone(internal::Kernel kernel, Operands operands, CaseResult& result) const {
    const Case& batch = result.problem;
    if (batch.m == 1) return;
    const Case row = batch.with_rows(1);
    operands.tokens += (batch.m - 1) * batch.k;
    operands.output += (batch.m - 1) * batch.columns();
    const Launch launch = plan_launch(row, internal::choose_plan(row.shape(), gpu_, kernel));
    result.verdict.add_variant(kLastRowAlone, reproduces(row, launch, operands));
  }

  void check_plans(std::span<const Contender> plans, const Operands& operands,
                   CaseResult& result) const {
    for (const Contender& plan : plans) {
      try {
        result.verdict.add_variant(plan.name, reproduces(result.problem, plan.launch, operands));
      } catch (const std::runtime_error& error) {
        throw std::runtime_error(fmt::format("{}: {}", plan.name, error.what()));
      }
    }
  }

  [[nodiscard]] Launch with_activation(const Case& problem, Launch gemm) const {
    if (problem.epilogue != Epilogue::kSwiglu) return gemm;
    return [problem, gemm, gate_up = spare_output_.get()](const Operands& operands,
                                                          cudaStream_t stream) {
      Operands linear = operands;
      linear.output = gate_up;
      gemm(linear, stream);
      launch_swiglu(problem, gate_up, operands.output, stream);
    };
  }

  Launch best_lt_launch(const Case& problem, const Operands& operands) {
    std::vector<Contender> algorithms;
    for (const Launch& gemm : cublas_.lt_algorithms(problem, kMostLtAlgorithms)) {
      algorithms.push_back(
          {.name = std::to_string(algorithms.size()), .launch = with_activation(problem, gemm)});
    }
    const Race result = race(*timer_, problem, operands, algorithms, kLtHeats, kLtFinal);
    return std::ranges::find(algorithms, fastest(result.final).name, &Contender::name)->launch;
  }

  Launch peer_launch(std::string_view peer, const Case& problem, const Operands& operands) {
    if (peer == kFloor) return floor_launch(problem, gpu_);
    Launch launch = peer == kCublas ? with_activation(problem, cublas_.as_pytorch(problem))
                                    : best_lt_launch(problem, operands);
    // Guards our use of the peer, not its accuracy: it may reduce in 16 bits.
    run_poisoned(problem, launch, operands);
    if (reference_.compare_with_fp64(problem, operands).matched_share() < 0.5) {
      throw std::runtime_error(fmt::format("{} gave a wrong result", peer));
    }
    return launch;
  }

  void bench(const Launch& ours, const internal::Plan& plan, const Operands& operands,
             CaseResult& result) {
    const Case& problem = result.problem;
    std::vector<Contender> contenders{{.name = std::string(kOurs), .launch = ours}};
    if (settings_.protocol.mode == Mode::kGraph) {
      contenders.push_back({.name = std::string(kOursConstant),
                            .launch = plan_launch(problem, plan, SOLGEMM_CONSTANT_WEIGHTS)});
      check_plans(std::span(contenders).last(1), operands, result);
    }
    for (const std::string& peer : settings_.peers) {
      contenders.push_back({.name = peer, .launch = peer_launch(peer, problem, operands)});
    }
    result.timings = timer_->time(problem, operands, contenders, settings_.protocol.repeats);

    const auto floor = std::ranges::find(result.timings, kFloor, &Timing::name);
    const std::optional<double> peak = peak_tflops(gpu_);
    if (floor == result.timings.end() || !peak) return;
    const double tensor_us = problem.flops() / *peak / 1e6;
    if (tensor_us > floor->median_us) {
      *floor = {.name = std::string(kFloor), .median_us = tensor_us, .modelled = true};
    }
  }

  void tune(std::span<const Contender> plans, const Operands& operands, CaseResult& result) {
    const Repeats heats = settings_.protocol.repeats;
    const Repeats final{.warmups = heats.warmups,
                        .iterations = kTuneFinalFactor * heats.iterations};
    Race rounds = race(*timer_, result.problem, operands, plans, heats, final);
    result.candidates = std::move(rounds.heats);
    result.timings = std::move(rounds.final);
    result.plan = plans.front().name;  // the default, whatever SOLGEMM_PLAN forces
  }

  Settings settings_;
  internal::Gpu gpu_ = internal::current_gpu();
  Card card_;
  Stream stream_ = make_stream();
  Cublas cublas_{stream_.get()};
  DeviceOperands memory_;
  DeviceArray<uint16_t> spare_output_;  // a second output, or a SwiGLU peer's [m, n] sums
  GpuReference reference_;
  std::unique_ptr<Timer> timer_;
  std::vector<std::string> notes_;
};

}  // namespace

std::unique_ptr<Runner> make_gpu_runner(const Settings& settings, std::span<const Case> cases) {
  return std::make_unique<GpuRunner>(settings, cases);
}

}  // namespace solgemm::cli
