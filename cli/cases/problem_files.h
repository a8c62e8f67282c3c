#pragma once

#include <string>
#include <vector>

#include "cases/case.h"

namespace solgemm::cli {

// The cases of a SOL-ExecBench definition and its workloads, sorted by layer and M. Throws an
// error that names the file, the line and the cause.
std::vector<Case> read_problem(const std::string& definition_path,
                               const std::string& workloads_path);

}  // namespace solgemm::cli
