#pragma once

#include <mutex>
#include <optional>
#include <utility>

#include "report/output_file.h"
#include "results.h"

namespace solgemm::cli {

// Prints a run as it goes, and keeps its finished cases however it ends. Another thread may end it.
class RunLog {
 public:
  explicit RunLog(std::optional<OutputFile> record) : record_(std::move(record)) {}

  // With a run that has no cases yet.
  void start(Run run);
  void add(CaseResult result);

  // Ends the run and saves its record, once. Says on standard error where the record went if that
  // is not the place asked for, and then returns false.
  bool save();
  // After save(), once.
  void print_summary();

  [[nodiscard]] bool passed() const { return run_.passed(); }

 private:
  std::optional<OutputFile> record_;
  std::mutex mutex_;
  Run run_;
  bool ended_ = false;
  bool summarised_ = false;
};

}  // namespace solgemm::cli
