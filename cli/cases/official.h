// Published facts of SOL-ExecBench's 011_gemm_n28672_k4096 (data set revision 63699402).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "cases/case.h"
#include "results.h"

namespace solgemm::cli {

inline constexpr Case kOfficialLayer{.n = 28672, .k = 4096};

struct OfficialCase {
  int64_t m;
  double b200_bound_us;
  double b200_baseline_us;
};

inline constexpr auto kOfficialCases = std::to_array<OfficialCase>({
    {1, 31.0, 58.832},      {2, 31.0, 58.992},      {4, 31.1, 59.072},        {7, 31.1, 59.489},
    {8, 31.1, 59.505},      {15, 31.1, 51.664},     {16, 31.2, 51.952},       {24, 31.2, 52.224},
    {32, 31.3, 52.832},     {35, 31.3, 53.009},     {40, 31.3, 53.136},       {48, 31.4, 53.312},
    {56, 31.5, 53.633},     {64, 31.5, 53.633},     {70, 31.6, 55.617},       {72, 31.6, 53.792},
    {80, 31.6, 53.856},     {88, 31.7, 60.960},     {96, 31.8, 61.168},       {104, 31.8, 61.008},
    {112, 31.9, 61.088},    {120, 31.9, 61.120},    {128, 32.0, 61.344},      {136, 32.1, 56.047},
    {144, 32.1, 58.496},    {152, 32.2, 62.304},    {160, 32.2, 62.607},      {168, 32.3, 62.832},
    {176, 32.4, 62.961},    {184, 32.4, 63.904},    {192, 32.5, 64.159},      {200, 32.5, 64.160},
    {208, 32.6, 66.032},    {216, 32.6, 65.824},    {224, 32.7, 71.952},      {232, 32.8, 72.545},
    {240, 32.8, 67.648},    {248, 32.9, 67.793},    {256, 33.6, 68.496},      {972, 126.4, 166.225},
    {2053, 266.6, 316.897}, {2379, 308.9, 396.241}, {8192, 1062.7, 1165.825},
});

// Whether these are the official cases, each once, in any order.
bool is_official(std::span<const CaseResult> results);

// 0.5 at the baseline and 1 at the bound.
double case_score(const OfficialCase& official, double microseconds);

// The mean of the cases' scores. Only a B200's passing run of the official cases, timed by the
// official protocol, has one.
std::optional<double> sol_score(const Run& run);

// Where a score stands among the published ones.
std::string_view place_of(double score);

}  // namespace solgemm::cli
