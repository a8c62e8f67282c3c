#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cases/selection.h"
#include "runner.h"

namespace solgemm::cli {

enum class BackendChoice : uint8_t { kAuto, kCuda, kCpu };

struct Request {
  std::vector<std::string> arguments;
  Selection selection;
  Settings settings;
  BackendChoice backend = BackendChoice::kAuto;
  std::string gpu_only_flag;  // one that was given, if any
  std::optional<int> warmups;
  std::optional<int> iterations;
  std::optional<std::string> record_path;
  std::string gpu_name;  // for explain
};

// The exit status.
enum class Outcome : uint8_t { kPassed = 0, kCheckFailed = 1, kCouldNotRun = 2 };

// verify, bench or tune.
Outcome measure(const Request& request);

void explain(const Request& request);

}  // namespace solgemm::cli
