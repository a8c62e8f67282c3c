#include "cases/official.h"

#include <algorithm>

namespace solgemm::cli {
namespace {

const CaseResult* result_of(const OfficialCase& official, std::span<const CaseResult> results) {
  const auto found =
      std::ranges::find(results, kOfficialLayer.with_rows(official.m), &CaseResult::problem);
  return found == results.end() ? nullptr : &*found;
}

bool is_b200(const Device& device) {
  // With the space, since a GB200's GPU is another card.
  return device.name.find(" B200") != std::string::npos;
}

}  // namespace

bool is_official(std::span<const CaseResult> results) {
  return results.size() == kOfficialCases.size() &&
         std::ranges::all_of(kOfficialCases, [&](const OfficialCase& official) {
           return result_of(official, results) != nullptr;
         });
}

double case_score(const OfficialCase& official, double microseconds) {
  return 1 / (1 + ((microseconds - official.b200_bound_us) /
                   (official.b200_baseline_us - official.b200_bound_us)));
}

std::optional<double> sol_score(const Run& run) {
  const bool official_protocol = run.protocol.mode == Mode::kCold &&
                                 run.protocol.clock == Clock::kCupti &&
                                 run.protocol.repeats == Repeats{};
  if (run.command != Command::kBench || !is_b200(run.device) || !official_protocol ||
      !is_official(run.cases) || !run.passed()) {
    return std::nullopt;
  }
  double total = 0;
  for (const OfficialCase& official : kOfficialCases) {
    total += case_score(official, result_of(official, run.cases)->timing(kOurs)->median_us);
  }
  return total / kOfficialCases.size();
}

std::string_view place_of(double score) {
  if (score > 0.699) return "ahead of the best known entry (0.699)";
  if (score > 0.570) return "between rank 5 (0.570) and the best known entry (0.699)";
  if (score > 0.500) return "between the baseline (0.500) and rank 5 (0.570)";
  return "not ahead of the baseline (0.500)";
}

}  // namespace solgemm::cli
