#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "kernels/hopper/overlapping_consumer.cuh"
#include "kernels/hopper/packed_consumer.cuh"
#include "kernels/hopper/split_consumer.cuh"
#include "kernels/hopper/variants/lookup.h"

namespace solgemm::internal::hopper {

inline constexpr int kWidthCount = kMaxWidth / kWidthStep;

// A slot is a family and a width.
template <solgemm_dtype kDtype, WeightFormat kFormat, bool kSplitK, Epilogues kSet, int kSlot>
const void* kernel_in_slot() {
  constexpr Family kFamily = kFamilies[kSlot / kWidthCount];
  constexpr MainLoop kLoop = kFamily.loop;
  constexpr int kWidth = ((kSlot % kWidthCount) + 1) * kWidthStep;
  using Element = std::conditional_t<kDtype == SOLGEMM_BF16, __nv_bfloat16, __half>;
  using TileForm = std::conditional_t<kLoop.form == Form::kSwapped, SwappedForm, PlainForm>;
  if constexpr (kLoop.format != kFormat || kLoop.split_k != kSplitK || !kFamily.has(kSet, kWidth)) {
    return nullptr;
  } else if constexpr (kFormat == WeightFormat::kPacked) {
    return address_of<PackedConsumer<kSlot / kWidthCount, kWidth, kSet>>();
  } else if constexpr (kSplitK) {
    return address_of<SplitConsumer<Element, kWidth, TileForm, kSet>>();
  } else {
    return address_of<DenseConsumer<Element, kWidth, TileForm, kSet>>();
  }
}

template <solgemm_dtype kDtype, WeightFormat kFormat, bool kSplitK, Epilogues kSet>
const void* kernel_address(const Variant& variant) {
  static const auto kernels = []<int... kSlot>(std::integer_sequence<int, kSlot...> /*slots*/) {
    return std::array{kernel_in_slot<kDtype, kFormat, kSplitK, kSet, kSlot>()...};
  }(std::make_integer_sequence<int, kFamilies.size() * kWidthCount>{});
  const auto family = family_of(variant.loop) - kFamilies.data();
  return kernels.at((family * kWidthCount) + (variant.width / kWidthStep) - 1);
}

#define SOLGEMM_INSTANTIATE_KERNELS(dtype, format, split_k, epilogues)                         \
  template const void*                                                                         \
  solgemm::internal::hopper::kernel_address<dtype, solgemm::internal::WeightFormat::format,    \
                                            split_k, solgemm::internal::Epilogues::epilogues>( \
      const solgemm::internal::hopper::Variant&)

}  // namespace solgemm::internal::hopper
