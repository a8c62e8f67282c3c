// How an architecture's plans reach the GPU.
#pragma once

#include "gpu.h"
#include "problem.h"

namespace solgemm::internal {

struct Plan;

struct Launcher {
  // False for every GPU if this build leaves the architecture out.
  bool (*runs_on)(int compute_capability) = [](int) { return false; };
  // Queues one kernel on the problem's stream. The shape has m > 0 and n > 0.
  void (*launch)(const Problem&, const Plan&, const Gpu&) = nullptr;
};

// For the architectures' rows in plan/architecture.cpp. The back end defines them.
extern const Launcher kPortableLauncher;
extern const Launcher kHopperLauncher;
extern const Launcher kBlackwellLauncher;

}  // namespace solgemm::internal
