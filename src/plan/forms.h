// The two forms of tile, as policies: each says which operand is on which side of the MMA. The
// rest follows from that, for every architecture.
#pragma once

#include "host_device.h"
#include "plan/plan.h"

namespace solgemm::internal {

template <typename Value>
struct ByOperand {
  Value weights;
  Value tokens;
};

template <typename Value>
struct BySide {
  Value m;
  Value n;
};

struct SwappedForm {
  static constexpr Form kForm = Form::kSwapped;
  static constexpr int kAccumPerGroup =
      2;  // a lane's accumulators before it moves on by 8 weight rows

  template <typename Value>
  SOLGEMM_HOST_DEVICE static constexpr BySide<Value> sides(Value weights, Value tokens) {
    return {weights, tokens};
  }

  template <typename Value>
  SOLGEMM_HOST_DEVICE static constexpr ByOperand<Value> operands(Value m, Value n) {
    return {m, n};
  }
};

struct PlainForm {
  static constexpr Form kForm = Form::kPlain;
  static constexpr int kAccumPerGroup = 4;

  template <typename Value>
  SOLGEMM_HOST_DEVICE static constexpr BySide<Value> sides(Value weights, Value tokens) {
    return {tokens, weights};
  }

  template <typename Value>
  SOLGEMM_HOST_DEVICE static constexpr ByOperand<Value> operands(Value m, Value n) {
    return {n, m};
  }
};

template <typename Use>
constexpr auto with_form(Form form, const Use& use) {
  return form == Form::kSwapped ? use(SwappedForm{}) : use(PlainForm{});
}

// A tile's extent on each side of the MMA.
constexpr BySide<int> mma_extent(const TilePlan& tile) {
  return with_form(tile.form, [&](auto form) { return form.sides(tile.rows, tile.tokens); });
}

// The tiles that a cluster takes together, along each operand.
constexpr ByOperand<int> cluster_tiles(const Plan& plan) {
  return with_form(plan.tile.form,
                   [&](auto form) { return form.operands(plan.cluster.neighbours(), 1); });
}

// The CTAs that share each operand's tile, and fetch a part of it each.
constexpr ByOperand<int> sharers(const Plan& plan) {
  return with_form(plan.tile.form,
                   [&](auto form) { return form.operands(1, plan.cluster.neighbours()); });
}

}  // namespace solgemm::internal
