// What a plan asks of DRAM and L2. That depends on where the CTAs that share an operand run: lone
// CTAs fill one group of SMs after another, clusters are dealt to the groups in turn, and a group
// is on one of L2's two sides.
#pragma once

#include "plan/hopper/work.h"

namespace solgemm::internal::hopper {

double dram_ns(const Plan& plan, const Shape& shape, const Work& work, const Gpu& gpu);

// Times as much that sharing an operand costs, as its readers drift apart along K.
double drift(const Work& work);

// Whether some group of SMs gets as many of the clusters as it can hold.
bool fills_a_group(const Plan& plan);

// The different rows that a group of SMs reads at a time, for each of its SMs.
double rows_into_a_group(const Plan& plan, const Work& work);

}  // namespace solgemm::internal::hopper
