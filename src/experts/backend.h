#pragma once

#include "experts/layer.h"
#include "plan/experts/plan.h"

namespace solgemm::internal::experts {

// Queues the layer's kernels on its stream. It has a token or more. In a build without CUDA this
// throws a Failure that says so.
void launch(const Layer& layer, const LayerPlan& plan, const Gpu& gpu);

}  // namespace solgemm::internal::experts
