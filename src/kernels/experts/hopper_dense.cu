#include "kernels/experts/hopper.cuh"
#include "kernels/hopper/mma_stream.cuh"

namespace solgemm::internal::experts {
namespace {

template <typename Element>
const void* kernel_of(int variant) {
  return address_in_list(variant, [](auto index) {
    constexpr int kWidth = kHopperVariants[decltype(index)::value].tokens;
    using Consumer =
        HopperConsumer<hopper::MmaStream<Element, kWidth, SwappedForm, HopperParams<DenseWeights>>>;
    return reinterpret_cast<const void*>(&hopper_product<Consumer>);
  });
}

}  // namespace

const void* hopper_dense_kernel(int variant, solgemm_dtype dtype) {
  return dtype == SOLGEMM_BF16 ? kernel_of<__nv_bfloat16>(variant) : kernel_of<__half>(variant);
}

}  // namespace solgemm::internal::experts
