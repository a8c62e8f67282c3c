#include "timing/cpu_bench.h"

#include <chrono>

#include "timing/statistics.h"

namespace solgemm::cli {

std::vector<Timing> time_on_cpu(const Case& problem, const Operands& operands, Repeats repeats) {
  std::vector<Timing> timings{{.name = std::string(kOurs)}};
  if (problem.packed) timings.push_back({.name = std::string(kOursDense)});
  for (int i = -repeats.warmups; i < repeats.iterations; ++i) {
    for (Timing& timing : timings) {
      const solgemm_args args =
          gemm_args(timing.name == kOurs ? problem : problem.dense(), operands, SOLGEMM_CPU);
      const auto start = std::chrono::steady_clock::now();
      check_status(solgemm_gemm(&args));
      const std::chrono::duration<double, std::micro> taken =
          std::chrono::steady_clock::now() - start;
      if (i >= 0) timing.samples_us.push_back(taken.count());
    }
  }
  for (Timing& timing : timings) timing.median_us = median(timing.samples_us);
  return timings;
}

}  // namespace solgemm::cli
