#pragma once

#include <string>

#include "results.h"

namespace solgemm::cli {

// The JSON that docs/records.md defines.
std::string record_text(const Run& run);

}  // namespace solgemm::cli
