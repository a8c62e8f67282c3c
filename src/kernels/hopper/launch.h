#pragma once

#include "kernels/hopper/variants/lookup.h"
#include "kernels/launch_tiled.h"

namespace solgemm::internal {
namespace hopper {

template <solgemm_dtype kDtype, WeightFormat kFormat, Epilogues kSet>
const void* kernel_of_set(const Variant& variant) {
  return variant.loop.split_k ? kernel_address<kDtype, kFormat, true, kSet>(variant)
                              : kernel_address<kDtype, kFormat, false, kSet>(variant);
}

template <Epilogues kSet>
const void* kernel_for(const Variant& variant, solgemm_dtype dtype) {
  using enum WeightFormat;
  if (variant.loop.format == kPacked) return kernel_of_set<SOLGEMM_BF16, kPacked, kSet>(variant);
  return dtype == SOLGEMM_BF16 ? kernel_of_set<SOLGEMM_BF16, kDense, kSet>(variant)
                               : kernel_of_set<SOLGEMM_F16, kDense, kSet>(variant);
}

inline const void* kernel_for(const Plan& plan, const Shape& shape) {
  const Variant variant = variant_of(plan, shape);
  if (!is_built(variant)) return nullptr;  // launch_tiled then names the rule that the plan breaks
#ifdef SOLGEMM_ONLY_F16
  return kernel_of_set<SOLGEMM_F16, WeightFormat::kDense, Epilogues::kUsual>(variant);
#else
  return variant.epilogues == Epilogues::kUsual
             ? kernel_for<Epilogues::kUsual>(variant, shape.dtype)
             : kernel_for<Epilogues::kAll>(variant, shape.dtype);
#endif
}

}  // namespace hopper

inline void launch_hopper(const Problem& problem, const Plan& plan, const Gpu& gpu) {
  launch_tiled(
      {hopper::kernel_for(plan, problem.shape), hopper::threads(plan), hopper::tile_demand(plan)},
      problem, plan, gpu);
}

}  // namespace solgemm::internal
