#include <fstream>
#include <utility>

#include "cases/host_operands.h"
#include "check/cpu_check.h"
#include "runner.h"
#include "timing/cpu_bench.h"

namespace solgemm::cli {
namespace {

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown CPU";
}

// Throws if the forced plan is not the CPU's.
std::string cpu_plan(const std::string& forced) {
  solgemm_args args = Case{}.args(SOLGEMM_CPU);
  if (!forced.empty()) args.plan = forced.c_str();
  return planned(args);
}

class CpuRunner : public Runner {
 public:
  CpuRunner(Settings settings, std::span<const Case> cases)
      : settings_(std::move(settings)),
        plan_(cpu_plan(settings_.plan)),
        memory_(capacity_for(cases)) {}

  void describe(Run& run) const override {
    run.device = {.name = cpu_name()};
    run.protocol = {
        .mode = Mode::kPlain, .clock = Clock::kWall, .repeats = settings_.protocol.repeats};
  }

  CaseResult run(const Case& problem) override {
    const Operands operands = memory_.generate(problem);
    CaseResult result(problem, plan_, operands.packed);
    result.verdict = check_on_cpu(problem, operands);
    if (settings_.command == Command::kBench) {
      result.timings = time_on_cpu(problem, operands, settings_.protocol.repeats);
    }
    return result;
  }

 private:
  Settings settings_;
  std::string plan_;
  HostOperands memory_;
};

}  // namespace

std::unique_ptr<Runner> make_cpu_runner(const Settings& settings, std::span<const Case> cases) {
  return std::make_unique<CpuRunner>(settings, cases);
}

}  // namespace solgemm::cli
