#include "report/run_log.h"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "report/console.h"
#include "report/record.h"
#include "report/report.h"

namespace solgemm::cli {
namespace {

void rescue(const std::string& text) {
  try {
    const OutputFile spare = OutputFile::at_a_free_name(
        std::filesystem::temp_directory_path() / "solgemm-run.json", "rescued");
    spare.write(text);
    complain("the record is in " + spare.name() + " instead");
  } catch (const std::runtime_error& error) {
    complain(error.what());
  }
}

}  // namespace

void RunLog::start(Run run) {
  const std::string header = report_header(run);
  if (const std::scoped_lock lock(mutex_); !ended_) run_ = std::move(run);
  print(header);
}

void RunLog::add(CaseResult result) {
  {
    const std::scoped_lock lock(mutex_);
    if (ended_) return;
    run_.cases.push_back(std::move(result));
  }
  print(report_latest_case(run_));
}

bool RunLog::save() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(ended_, true) || !record_ || run_.cases.empty()) return true;
  const std::string text = record_text(run_);
  try {
    if (run_.complete()) {
      record_->write(text);
      return true;
    }
    const OutputFile partial = OutputFile::at_a_free_name(record_->name(), "incomplete");
    partial.write(text);
    complain(fmt::format("the {} finished cases are in {}", run_.cases.size(), partial.name()));
  } catch (const std::runtime_error& error) {
    complain(error.what());
    rescue(text);
  }
  return false;
}

void RunLog::print_summary() {
  if (run_.cases.empty()) return;
  if (const std::scoped_lock lock(mutex_); std::exchange(summarised_, true)) return;
  print(report_summary(run_));
}

}  // namespace solgemm::cli
