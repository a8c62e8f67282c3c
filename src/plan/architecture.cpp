#include "plan/architecture.h"

#include <array>

#include "plan/blackwell/candidates.h"
#include "plan/blackwell/cost.h"
#include "plan/blackwell/rules.h"
#include "plan/hopper/candidates.h"
#include "plan/hopper/cost.h"
#include "plan/hopper/rules.h"
#include "plan/portable/plan.h"

namespace solgemm::internal {
namespace {

// Tiles differ in kind by their form, by their cluster, and where a swapped tile shares no operand,
// by the blocks of 64 rows that it fills.
int tiled_kind(const Plan& plan, const Shape& /*shape*/) {
  constexpr int kBlockRows = 64;
  const bool shares = plan.cluster.neighbours() > 1;
  const int blocks = shares ? 1 : ceil_div(plan.tile.rows, kBlockRows);
  return plan.cluster.ctas + (plan.tile.form == Form::kPlain ? 0 : blocks * kMostSplits);
}

// In the order of Kernel.
constexpr std::array kArchitectures = {
    Architecture{"portable", "mma.sync, for any GPU and alignment", portable::candidates,
                 portable::modelled_ns, portable::broken_rule, 1, portable::variant_index,
                 kPortableLauncher},
    Architecture{"hopper", "TMA and wgmma", hopper::candidates, hopper::modelled_ns,
                 hopper::broken_rule, 6, tiled_kind, kHopperLauncher},
    Architecture{"blackwell", "TMA and tcgen05; has not yet run on a B200", blackwell::candidates,
                 blackwell::modelled_ns, blackwell::broken_rule, 10, tiled_kind,
                 kBlackwellLauncher},
};

}  // namespace

const Architecture& architecture_of(Kernel kernel) {
  return kArchitectures.at(static_cast<size_t>(kernel));
}

}  // namespace solgemm::internal
