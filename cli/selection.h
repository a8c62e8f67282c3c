// From the command line's flags to a list of cases.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "case.h"
#include "official.h"

namespace solgemm::cli {

enum class Suite : uint8_t { kOfficial, kModels };

struct Selection {
  Suite suite = Suite::kOfficial;
  Case layer = kOfficialLayer;
  std::vector<int64_t> rows;  // empty for the suite's own
  std::optional<std::string> definition_path;
  std::string workloads_path;
};

// In decimal, with nothing but spaces round it.
std::optional<int> parse_whole_number(std::string_view text);

// "1,64", "1-512" or "256-4096:256", in any mix. Repeats are dropped.
std::vector<int64_t> parse_rows(std::string_view list);

// Grouped by layer. Never empty.
std::vector<Case> select_cases(const Selection& selection);

// Those of a built-in suite's cases that a CPU times in about a minute.
std::vector<Case> cpu_subset(std::vector<Case> cases);

}  // namespace solgemm::cli
