#include "kernels/experts/hopper.cuh"
#include "kernels/hopper/packed_stream.cuh"

namespace solgemm::internal::experts {

const void* hopper_packed_kernel(int variant) {
  return address_in_list(variant, [](auto index) {
    constexpr HopperVariant kVariant = kHopperVariants[decltype(index)::value];
    using Mmas = hopper::PackedStream<hopper::packed_family(1, kVariant.boxes), kVariant.tokens,
                                      Epilogues::kExperts, HopperParams<PackedWeights>>;
    return reinterpret_cast<const void*>(&hopper_product<HopperConsumer<Mmas>>);
  });
}

}  // namespace solgemm::internal::experts
