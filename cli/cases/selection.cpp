#include "cases/selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "cases/problem_files.h"
#include "cases/random_inputs.h"
#include "cases/suites.h"

namespace solgemm::cli {
namespace {

constexpr auto kCpuRows = std::to_array<int64_t>({1, 8, 16, 64, 128, 256});
constexpr int64_t kMostRowCounts = 65536;
constexpr int64_t kMostListed = 16 * kMostRowCounts;  // repeats included

// What comes before and after the first separator; nothing after if there is none.
std::pair<std::string_view, std::optional<std::string_view>> split(std::string_view text,
                                                                   char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, std::nullopt};
  return {text.substr(0, at), text.substr(at + 1)};
}

int64_t parse_count(std::string_view text, std::string_view item) {
  const int count = parse_whole_number(text).value_or(0);
  if (count < 1) {
    throw std::runtime_error(fmt::format(
        "--m: '{}' is not a number from 1 to 2147483647, or a range such as 1-512 or 8-256:8",
        item));
  }
  return count;
}

[[noreturn]] void refuse_so_many_rows() {
  throw std::runtime_error(fmt::format("--m: more than {} values", kMostRowCounts));
}

std::vector<int64_t> suite_rows(const Selection& selection) {
  if (selection.suite == Suite::kLayers) return {kVariedRows.begin(), kVariedRows.end()};
  if (selection.suite == Suite::kNarrow) return {kNarrowRows.begin(), kNarrowRows.end()};
  if (selection.suite != Suite::kOfficial) return {kModelRows.begin(), kModelRows.end()};
  std::vector<int64_t> rows(selection.problem->cases.size());
  std::ranges::transform(selection.problem->cases, rows.begin(), &OfficialCase::m);
  return rows;
}

std::vector<Layer> suite_layers(const Selection& selection) {
  if (selection.suite == Suite::kLayers) return {kVariedLayers.begin(), kVariedLayers.end()};
  if (selection.suite == Suite::kModels) return {kModelLayers.begin(), kModelLayers.end()};
  if (selection.suite == Suite::kLlama8b) return {kLlama8bLayers.begin(), kLlama8bLayers.end()};
  if (selection.suite == Suite::kNarrow) return {kNarrowLayers.begin(), kNarrowLayers.end()};
  const Case& layer = selection.problem->layer;
  return {
      {.weight_rows = selection.weight_rows.value_or(layer.n), .k = selection.k.value_or(layer.k)}};
}

std::vector<Case> cases_of_suite(const Selection& selection) {
  const std::vector<int64_t> rows =
      selection.rows.empty() ? suite_rows(selection) : distinct_rows(selection.rows);
  std::vector<Case> cases;
  for (const Layer& layer : suite_layers(selection)) {
    Case shaped = with_weight_shape(selection.kind, layer.weight_rows, layer.k);
    if (layer.with_bias && !selection.epilogue_given) shaped.with_bias = true;
    for (const int64_t m : rows) {
      cases.push_back(shaped.with_rows(m));
      check_sizes(cases.back());
    }
  }
  return cases;
}

Case packed(Case problem) {
  if (problem.dtype != SOLGEMM_BF16) {
    throw std::runtime_error(
        "--weights packed needs bf16: fp16 weights hold about 13.5 bits each, so packing them "
        "would gain too little");
  }
  problem.packed = true;
  problem.exceptions = kTrainedExceptions;
  return problem;
}

std::vector<Case> cases_from_files(const std::string& definition_path, const Selection& selection) {
  std::vector<Case> cases = read_problem(definition_path, selection.workloads_path);
  if (selection.rows.empty()) return cases;
  std::set<int64_t> offered;
  for (const Case& problem : cases) offered.insert(problem.m);
  for (const RowRange& range : selection.rows) {
    if (std::ranges::none_of(range.values, [&](int64_t m) { return offered.contains(m); })) {
      throw std::runtime_error(fmt::format("--m: '{}' picks none of the workloads in {}",
                                           range.text, selection.workloads_path));
    }
  }
  std::vector<int64_t> wanted = distinct_rows(selection.rows);
  std::ranges::sort(wanted);
  std::erase_if(
      cases, [&](const Case& problem) { return !std::ranges::binary_search(wanted, problem.m); });
  return cases;
}

}  // namespace

std::optional<int> parse_whole_number(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

std::vector<RowRange> parse_rows(std::string_view list) {
  std::vector<RowRange> ranges;
  int64_t listed = 0;
  for (std::optional<std::string_view> rest = list; rest;) {
    const auto [item, later_items] = split(*rest, ',');
    rest = later_items;
    const auto [first_text, range] = split(item, '-');
    const auto [last_text, step_text] = split(range.value_or(first_text), ':');
    const int64_t first = parse_count(first_text, item);
    const int64_t last = parse_count(last_text, item);
    const int64_t step = parse_count(step_text.value_or("1"), item);
    if (last < first) throw std::runtime_error(fmt::format("--m: '{}' runs backwards", item));
    listed += 1 + ((last - first) / step);
    if (listed > kMostListed) refuse_so_many_rows();
    ranges.push_back({.text = std::string(item), .values = {}});
    for (int64_t m = first; m <= last; m += step) ranges.back().values.push_back(m);
  }
  return ranges;
}

std::vector<int64_t> distinct_rows(const std::vector<RowRange>& ranges) {
  std::vector<int64_t> rows;
  std::set<int64_t> seen;
  for (const RowRange& range : ranges) {
    for (const int64_t m : range.values) {
      if (seen.insert(m).second) rows.push_back(m);
    }
  }
  if (std::ssize(rows) > kMostRowCounts) refuse_so_many_rows();
  return rows;
}

std::vector<Case> select_cases(const Selection& selection) {
  std::vector<Case> cases = selection.definition_path
                                ? cases_from_files(*selection.definition_path, selection)
                                : cases_of_suite(selection);
  if (selection.kind.packed) std::ranges::transform(cases, cases.begin(), packed);
  return cases;
}

std::vector<Case> cpu_subset(std::vector<Case> cases) {
  std::erase_if(cases, [](const Case& problem) {
    return std::ranges::find(kCpuRows, problem.m) == kCpuRows.end();
  });
  return cases;
}

}  // namespace solgemm::cli
