// What a test can ask of the emulated GPU, and learn from it.
#pragma once

#include <cstdint>
#include <functional>
#include <set>

#include "emulator/threads.h"

namespace solgemm::test::emulator {

// The GPUs that it can be. The small ones have so few SMs that a small problem
// gets wide tiles, and several for each SM.
enum Card : uint8_t { kH100, kSmallHopper, kSmallAmpere, kB200 };

// What a kernel must not leave out.
enum class Step : uint8_t {
  kNone,
  kBarrierWait,
  kExchangeWait,  // only the waits of a thread that has sent something to another CTA
  kClusterWait,
  kNamedBarrier,
  kWarpSync,
  kCopyWait,  // cp.async's, as a wait or as an arrival that follows the copies
  kWgmmaFence,
  kWgmmaWait,
  kMulticast,
  kPreviousKernelWait,
};

// An injected fault: these warps of every CTA leave a step out.
struct Omission {
  Step step = Step::kNone;
  int first_warp = 0;
  int end_warp = 32;
};

// So that a test can show that it ran what it meant to.
struct Usage {
  std::set<const void*> kernels;
  int64_t wgmmas_from_shared = 0;
  int64_t wgmmas_from_registers = 0;
  int64_t mmas = 0;
  int64_t multicasts = 0;
  int64_t remote_stores = 0;
};

struct Controls {
  Card card = kH100;
  Omission omission{};
  Usage usage{};
  // The writes of the kernel before the next launch. If that may overlap it, they come late.
  std::function<void()> previous_kernel = nullptr;
};

inline Controls controls;  // NOLINT(bugprone-throwing-static-initialization): it is empty

inline bool omits(Step step) {
  const Omission& omission = controls.omission;
  return step == omission.step && place.warp() >= omission.first_warp &&
         place.warp() < omission.end_warp;
}

}  // namespace solgemm::test::emulator
