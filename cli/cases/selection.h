// From the command line's flags to a list of cases.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cases/case.h"
#include "cases/official.h"

namespace solgemm::cli {

enum class Suite : uint8_t { kOfficial, kModels, kLlama8b, kNarrow, kLayers };

// One item of --m.
struct RowRange {
  std::string text;
  std::vector<int64_t> values;
};

struct Selection {
  Suite suite = Suite::kOfficial;
  const OfficialProblem* problem = &default_problem();  // of the official suite
  std::optional<int64_t> weight_rows;  // this and the next are the problem's by default
  std::optional<int64_t> k;
  Case kind;                    // the types, the epilogue and the weights' format
  bool epilogue_given = false;  // if not, a suite's layer keeps its own bias
  std::vector<RowRange> rows;   // empty for the suite's own
  std::optional<std::string> definition_path;
  std::string workloads_path;
};

// In decimal, with nothing but spaces round it.
std::optional<int> parse_whole_number(std::string_view text);

// "1,64", "1-512" or "256-4096:256", in any mix.
std::vector<RowRange> parse_rows(std::string_view list);

// In the order given, without repeats.
std::vector<int64_t> distinct_rows(const std::vector<RowRange>& ranges);

// Grouped by layer. Never empty.
std::vector<Case> select_cases(const Selection& selection);

// Those of a built-in suite's cases that a CPU times in about a minute.
std::vector<Case> cpu_subset(std::vector<Case> cases);

}  // namespace solgemm::cli
