// What a run measured, as plain data: runners fill it, and reports and records read it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cases/case.h"
#include "check/accuracy.h"

namespace solgemm::cli {

inline constexpr std::string_view kOurs = "solgemm";
// Ours with SOLGEMM_CONSTANT_WEIGHTS, which only matters back to back.
inline constexpr std::string_view kOursConstant = "constant";
// Ours on the same weights, not packed.
inline constexpr std::string_view kOursDense = "dense";
inline constexpr std::string_view kCublas = "cublas";
inline constexpr std::string_view kCublasLt = "cublaslt";
inline constexpr std::string_view kFloor = "floor";

enum class Command : uint8_t { kVerify, kBench, kTune };
enum class Mode : uint8_t { kCold, kGraph, kPlain };
enum class Clock : uint8_t { kCupti, kEvents, kWall };

// The defaults are the official protocol's.
struct Repeats {
  int warmups = 10;
  int iterations = 50;

  bool operator==(const Repeats&) const = default;
};

struct Protocol {
  Mode mode = Mode::kCold;
  Clock clock = Clock::kCupti;
  Repeats repeats{};
  std::optional<double> peak_tflops{};
};

struct GpuFacts {
  int compute_capability = 0;
  int sm_count = 0;
  int64_t l2_bytes = 0;
  int64_t memory_bytes = 0;
  std::string cuda_runtime;
  std::string cublas;
  std::optional<std::string> driver;
  std::optional<int> max_sm_clock_mhz;
  std::optional<int> memory_clock_mhz;
  std::optional<int> power_limit_w;
};

struct Device {
  std::string name;
  std::optional<GpuFacts> gpu{};  // none on the CPU back end

  [[nodiscard]] std::string_view backend() const { return gpu ? "cuda" : "cpu"; }
};

struct Timing {
  std::string name;
  double median_us = 0;
  std::vector<double> samples_us{};  // by iteration, so they pair with another contender's
  std::vector<std::string> kernels{};
  bool modelled = false;
};

// The contender with the lowest median.
inline const Timing& fastest(std::span<const Timing> timings) {
  return *std::ranges::min_element(timings, {}, &Timing::median_us);
}

inline constexpr const char* kLastRowAlone = "the last row alone";

struct Verdict {
  Comparison fp64{};
  std::optional<Comparison> cublas;
  int variants = 0;  // other ways to compute the same rows, which must give the same bits
  std::vector<std::string> differing;

  void add_variant(const std::string& name, bool same_bits) {
    ++variants;
    if (!same_bits) differing.push_back(name);
  }

  // The comparison that covers the most elements.
  [[nodiscard]] const Comparison& widest() const { return cublas ? *cublas : fp64; }
};

struct CaseResult {
  CaseResult(const Case& the_case, std::string plan_name, const solgemm_packed& packed = {})
      : problem(the_case),
        plan(std::move(plan_name)),
        packed_bytes(packed.bytes),
        exceptions(packed.exceptions) {}

  Case problem;
  std::string plan;
  size_t packed_bytes;  // this and the next are 0 for dense weights
  int64_t exceptions;
  Verdict verdict;
  std::vector<Timing> timings;
  std::vector<Timing> candidates;  // the first round of tuning
  std::optional<int> sm_clock_mhz;

  [[nodiscard]] bool accurate() const {
    return verdict.widest().within(problem.tolerance) && verdict.widest().within_bound() &&
           verdict.fp64.within_bound();
  }
  [[nodiscard]] bool passed() const { return accurate() && verdict.differing.empty(); }

  // Null if that contender did not run.
  [[nodiscard]] const Timing* timing(std::string_view name) const {
    const auto found = std::ranges::find(timings, name, &Timing::name);
    return found == timings.end() ? nullptr : &*found;
  }
};

struct Run {
  Command command = Command::kBench;
  std::vector<std::string> arguments;
  std::string started_at;
  Device device;
  Protocol protocol;
  std::vector<std::string> notes;  // where the run fell short of what was asked
  std::vector<CaseResult> cases;
  size_t cases_asked = 0;

  [[nodiscard]] bool complete() const { return cases.size() >= cases_asked; }
  [[nodiscard]] bool passed() const { return std::ranges::all_of(cases, &CaseResult::passed); }
};

}  // namespace solgemm::cli
