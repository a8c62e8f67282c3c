#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <stdexcept>

#include "cpu/numbers.h"
#include "cpu_reference.h"
#include "runner.h"
#include "statistics.h"

namespace solgemm::cli {
namespace {

// The fp64 reference takes every row that fits this many products, and never under 8.
constexpr int64_t kReferenceProducts = int64_t{1} << 30;
constexpr int64_t kFewestReferenceRows = 8;

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown CPU";
}

// Linux grants more than it has, and then kills the process with no word of why.
Capacity affordable(const Capacity& capacity) {
  const size_t needed =
      sizeof(uint16_t) * (capacity.tokens + capacity.weights + capacity.bias + capacity.output);
  const size_t present = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (needed > present) {
    throw std::runtime_error(
        fmt::format("too little memory: the cases need {} MiB and this machine has {} MiB",
                    needed >> 20, present >> 20));
  }
  return capacity;
}

class CpuRunner : public Runner {
 public:
  CpuRunner(Settings settings, const Capacity& capacity)
      : settings_(std::move(settings)),
        tokens_(capacity.tokens),
        weights_(capacity.weights),
        bias_(capacity.bias),
        output_(capacity.output) {
    // Fails now if the forced plan is not the CPU's.
    planned(args_for(Case{}, {}));
  }

  void describe(Run& run) const override {
    run.device = {.name = cpu_name()};
    run.protocol = {
        .mode = Mode::kPlain, .clock = Clock::kWall, .repeats = settings_.protocol.repeats};
  }

  CaseResult run(const Case& problem) override {
    const Operands operands = generate(problem);
    const solgemm_args args = args_for(problem, operands);
    CaseResult result;
    result.problem = problem;
    result.plan = planned(args);
    std::fill_n(output_.begin(), problem.m * problem.columns(), kPoison);
    check_status(solgemm_gemm(&args));
    result.verdict = check(problem, operands);
    if (settings_.command == Command::kBench) result.timings = {time(args)};
    return result;
  }

 private:
  [[nodiscard]] solgemm_args args_for(const Case& problem, const Operands& operands) const {
    solgemm_args args = gemm_args(problem, operands, SOLGEMM_CPU);
    if (!settings_.plan.empty()) args.plan = settings_.plan.c_str();
    return args;
  }

  Operands generate(const Case& problem) {
    const bool biased = problem.epilogue == Epilogue::kBias;
    fill_on_cpu(std::span(tokens_).first(problem.m * problem.k), problem.dtype, kTokenValues);
    if (layer_ != problem.with_rows(0)) {
      layer_ = problem.with_rows(0);
      fill_on_cpu(std::span(weights_).first(problem.n * problem.k), problem.dtype,
                  weight_values(problem));
      fill_on_cpu(bias_, problem.dtype, kBiasValues);
    }
    return {.tokens = tokens_.data(),
            .weights = weights_.data(),
            .bias = biased ? bias_.data() : nullptr,
            .output = output_.data()};
  }

  [[nodiscard]] Verdict check(const Case& problem, const Operands& operands) const {
    const int64_t rows =
        std::max(kFewestReferenceRows, kReferenceProducts / (problem.n * problem.k));
    Verdict verdict;
    verdict.fp64 = compare_on_cpu(problem, operands, sampled_rows(problem.m, rows));
    // Finds unwritten elements in the rows that were not sampled, too.
    verdict.fp64.non_finite = std::count_if(
        operands.output, operands.output + (problem.m * problem.columns()),
        [&](uint16_t bits) { return !std::isfinite(internal::to_float(bits, problem.dtype)); });
    if (problem.m > 1) verdict.add_variant(kLastRowAlone, last_row_agrees(problem, operands));
    return verdict;
  }

  [[nodiscard]] bool last_row_agrees(const Case& problem, const Operands& operands) const {
    std::vector<uint16_t> row(problem.columns(), kPoison);
    Operands alone = operands;
    alone.tokens += (problem.m - 1) * problem.k;
    alone.output = row.data();
    const solgemm_args args = args_for(problem.with_rows(1), alone);
    check_status(solgemm_gemm(&args));
    return std::equal(row.begin(), row.end(), operands.output + ((problem.m - 1) * row.size()));
  }

  [[nodiscard]] Timing time(const solgemm_args& args) const {
    const Repeats& repeats = settings_.protocol.repeats;
    Timing timing{.name = std::string(kOurs)};
    for (int i = -repeats.warmups; i < repeats.iterations; ++i) {
      const auto start = std::chrono::steady_clock::now();
      check_status(solgemm_gemm(&args));
      const std::chrono::duration<double, std::micro> taken =
          std::chrono::steady_clock::now() - start;
      if (i >= 0) timing.samples_us.push_back(taken.count());
    }
    timing.median_us = median(timing.samples_us);
    return timing;
  }

  Settings settings_;
  Case layer_;  // whose weights are in weights_
  std::vector<uint16_t> tokens_;
  std::vector<uint16_t> weights_;
  std::vector<uint16_t> bias_;
  std::vector<uint16_t> output_;
};

}  // namespace

std::unique_ptr<Runner> make_cpu_runner(const Settings& settings, std::span<const Case> cases) {
  return std::make_unique<CpuRunner>(settings, affordable(capacity_for(cases)));
}

}  // namespace solgemm::cli
