// Runs the Blackwell kernel's own source with a software model in place of the instructions in
// kernels/blackwell/tcgen05.cuh. The rest is a real Hopper GPU's in one program, and in the other
// that of emulator/.
#pragma once

#include <cstdint>
#include <string>

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::test::model {

enum class Misuse : uint8_t {
  kBadSharedDescriptor,
  kBadInstructionDescriptor,
  kOutsideSharedMemory,
  kOutsideAllocation,
  kOutsideQuarter,
  kWrongGroup,
  kPeerNotStarted,
  kBadAllocation,
  kNotFreed,
  kStageNotWaitedFor,
  kReadBeforeCommit,
  kLostBeforeRelease,
  kMissingFence,
  kTimeout,
  kCount
};

using Misuses = uint32_t;  // a bit for each

const char* describe(Misuse misuse);
std::string describe(Misuses misuses);

// A step that the kernel can be made to leave out.
enum class Step : uint8_t {
  kNone,
  kWaitStageFull,
  kWaitAccumulatorFull,
  kWaitAccumulatorFree,
  kWaitExchange,
  kWaitForLoads,
  kStartFromZero,
  kFenceBeforeSync,
  kFenceAfterSync,
  kCommit,
  kDeallocate
};

// Faults put between the kernel and the model, to show that the model catches them.
struct Sabotage {
  Step dropped = Step::kNone;
  // Bits to flip.
  uint64_t row_descriptor = 0;
  uint64_t column_descriptor = 0;
  uint32_t instruction_descriptor = 0;
  uint32_t load_address = 0;
};

// If so, operands are in host memory.
bool is_emulated();

// Runs one call to its end, on one thread at a time, and returns what it did wrong.
Misuses run(const internal::Problem& problem, const internal::Plan& plan, const Sabotage& sabotage);

}  // namespace solgemm::test::model
