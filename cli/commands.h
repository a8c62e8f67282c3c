#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runner.h"
#include "selection.h"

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

// verify, bench or tune. Returns whether every case passed.
bool measure(const Request& request);

void explain(const Request& request);

}  // namespace solgemm::cli
