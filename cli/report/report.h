// A run as text for people. Every part ends in a newline.
#pragma once

#include <string>

#include "results.h"

namespace solgemm::cli {

// The build, the back end and the protocol.
std::string report_header(const Run& run);

// The row of the run's latest case, under a heading if it starts a layer.
std::string report_latest_case(const Run& run);

std::string report_summary(const Run& run);

}  // namespace solgemm::cli
