// mma.sync and wgmma. Both add in the order of K, in fp32. No tensor core rounds quite so.
#pragma once

#include <cstdint>

namespace solgemm::test::emulator {

// m16n8k16, with four sums, four words of A and two of B in each lane.
void mma(bool bf16, float* sums, const uint32_t* a, uint32_t b_low, uint32_t b_high);

// A lane's operands of an m64nNk16. A is in four registers if `a_registers` is not null.
struct Wgmma {
  bool bf16 = false;
  int width = 0;
  float* sums = nullptr;
  const uint32_t* a_registers = nullptr;
  uint64_t a_descriptor = 0;
  uint64_t b_descriptor = 0;
  bool accumulate = false;
};

// The sums change only in the wait that covers the instruction. Its operands must stand from here
// to there: a row of shared memory that has changed counts as NaN.
void start_wgmma(Wgmma operands);

void fence_wgmmas();
void commit_wgmmas();
void wait_for_wgmmas(int running_groups);

void reset_wgmmas(uint32_t warps);
void check_that_no_wgmma_runs();

}  // namespace solgemm::test::emulator
