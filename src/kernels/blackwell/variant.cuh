// What is built into a kernel. Its tile's sizes and its epilogue are not.
#pragma once

#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/threads.cuh"
#include "kernels/schedule/static_scheduler.cuh"
#include "kernels/tiled_params.h"
#include "plan/blackwell/geometry.h"

namespace solgemm::internal::blackwell {

template <typename ElementType, typename TileFormType, int kGroup, bool kSplits>
struct Variant {
  using Element = ElementType;
  using TileForm = TileFormType;
  using Scheduler = SchedulerOf<DenseParams, kSplits>;
  static constexpr int kCtas = kGroup;
  static constexpr bool kSplitK = kSplits;
  static constexpr bool kIsPlain = TileForm::kForm == Form::kPlain;

  // The MMA of a tile of so many tokens. Its M side is one CTA's.
  __device__ static BySide<int> mma(const DenseParams& params, int tokens) {
    const int rows = params.schedule.tile_columns * params.output.epilogue.rows_per_column();
    return {mma_height(TileForm::kForm, kCtas, rows), TileForm::sides(rows, tokens).n};
  }

  // The rank of the CTA that multiplies for this one.
  __device__ static int leader() { return kSplitK && kCtas == 1 ? ptx::cluster_rank() : 0; }

  __device__ static bool in_cluster() {
    return kCtas == kPair || (kSplitK && ptx::cluster_size() > 1);
  }
};

template <template <typename> class Kernel, typename Element, int kGroup>
const void* kernel_of_group(const Plan& plan) {
  if (plan.parts.count > 1) return Kernel<Variant<Element, SwappedForm, kGroup, true>>::address();
  return with_form(plan.tile.form, [](auto form) {
    return Kernel<Variant<Element, decltype(form), kGroup, false>>::address();
  });
}

template <template <typename> class Kernel, typename Element>
const void* kernel_of_type(const Plan& plan) {
  return group_of(plan) == kPair ? kernel_of_group<Kernel, Element, kPair>(plan)
                                 : kernel_of_group<Kernel, Element, 1>(plan);
}

// Kernel<Variant>::address(), of the variant that runs the plan.
template <template <typename> class Kernel>
const void* kernel_for(const Plan& plan, [[maybe_unused]] solgemm_dtype dtype) {
#ifndef SOLGEMM_ONLY_F16
  if (dtype == SOLGEMM_BF16) return kernel_of_type<Kernel, __nv_bfloat16>(plan);
#endif
  return kernel_of_type<Kernel, __half>(plan);
}

}  // namespace solgemm::internal::blackwell
