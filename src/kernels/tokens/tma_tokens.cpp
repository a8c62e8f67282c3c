#include "kernels/tokens/tma_tokens.h"

#include <algorithm>

#include "kernels/pipeline/tensor_map.h"

namespace solgemm::internal {

TmaTokens TmaTokens::of(const Problem& problem, const Plan& plan, const TileDemand& demand,
                        Pipeline& pipeline) {
  const Shape& shape = problem.shape;
  // Returns the bytes that a stage then receives. The MMA's spare tokens are never fetched.
  const auto encode = [&](int tokens, CUtensorMap& map) {
    const bool whole_tile = demand.stored_tokens == plan.tile.tokens;
    const int wanted = whole_tile ? static_cast<int>(std::min<int64_t>(tokens, shape.m)) : tokens;
    const int rows = ceil_div(wanted, sharers(plan).tokens);
    map = matrix_map(problem.tokens, shape.m, shape.k, rows, plan.kernel);
    const int shares = sharers(plan).tokens * demand.stored_tokens / plan.tile.tokens;
    return shares * rows * kLineBytes * pipeline.stage_boxes;
  };
  TmaTokens tokens{};
  pipeline.token_bytes = encode(plan.tile.tokens, tokens.map);
  if (plan.schedule.tail_tokens > 0) {
    pipeline.tail_token_bytes = encode(plan.schedule.tail_tokens, tokens.tail_map);
  }
  return tokens;
}

}  // namespace solgemm::internal
