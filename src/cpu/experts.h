#pragma once

#include "experts/layer.h"

namespace solgemm::internal {

// Returns when y is written.
void cpu_experts(const experts::Layer& layer);

}  // namespace solgemm::internal
