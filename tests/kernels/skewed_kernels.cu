#include "kernels/skewed_kernels.h"

#include <tuple>

#include "kernels/hopper/overlapping_consumer.cuh"
#include "kernels/hopper/packed_consumer.cuh"
#include "kernels/hopper/split_consumer.cuh"

namespace solgemm::test {
namespace {

// Mostly nothing, and now and then far longer than a stage takes.
__device__ void dawdle() {
  const uint32_t noise = (static_cast<uint32_t>(clock64()) + blockIdx.x) * 2654435761U;
  if (noise >> 30 == 0) __nanosleep((noise >> 16) % 4096);
}

template <typename Transport>
struct Skewed {
  using Copy = internal::ptx::TmaCopy;

  __device__ static void expect(uint32_t barrier, uint32_t bytes) {
    dawdle();
    Transport::expect(barrier, bytes);
  }
  __device__ static void load_2d(const Copy& copy, int k, int row) {
    dawdle();
    Transport::load_2d(copy, k, row);
  }
  __device__ static void load_3d(const Copy& copy, int row_group, int box) {
    dawdle();
    Transport::load_3d(copy, row_group, box);
  }
  __device__ static void load_5d(const Copy& copy, int4 corner) {
    dawdle();
    Transport::load_5d(copy, corner);
  }
  __device__ static void load_tokens(const internal::StaticSchedule& schedule, const Copy& copy,
                                     int k, const internal::Tile& tile) {
    dawdle();
    Transport::load_tokens(schedule, copy, k, tile);
  }
};

namespace hopper = internal::hopper;
constexpr auto kUsual = internal::Epilogues::kUsual;

template <typename Consumer>
const void* skewed() {
  using Transport = internal::MulticastTransport<typename Consumer::OwnForm>;
  return hopper::address_of<Consumer, Skewed<Transport>>();
}

template <int kWidth, typename TileForm>
const void* kernel() {
  return skewed<hopper::DenseConsumer<__half, kWidth, TileForm, kUsual>>();
}

template <int kWidth>
const void* split_kernel() {
  return skewed<hopper::SplitConsumer<__half, kWidth, internal::SwappedForm, kUsual>>();
}

template <int kFamily, int kWidth>
const void* packed_kernel() {
  return skewed<hopper::PackedConsumer<kFamily, kWidth, kUsual>>();
}

const void* packed_kernel_of(const internal::Plan& plan) {
  const std::tuple form{plan.tile.tokens, internal::hopper::blocks(plan), plan.pipeline.stage_k};
  if (form == std::tuple{32, 1, 128}) return packed_kernel<hopper::packed_family(1, 2), 32>();
  if (form == std::tuple{32, 2, 64}) return packed_kernel<hopper::packed_family(2, 1), 32>();
  return form == std::tuple{200, 1, 64} ? packed_kernel<hopper::packed_family(1, 1), 200>()
                                        : nullptr;
}

}  // namespace

const void* skewed_hopper_kernel(const internal::Plan& plan) {
  if (plan.tile.format == internal::WeightFormat::kPacked) return packed_kernel_of(plan);
  if (plan.parts.count > 1) return plan.tile.tokens == 48 ? split_kernel<48>() : nullptr;
  const int width = internal::hopper::mma_width(plan);
  if (plan.tile.form == internal::Form::kPlain)
    return width == 96 ? kernel<96, internal::PlainForm>() : nullptr;
  if (width == 40) return kernel<40, internal::SwappedForm>();
  return width == 200 ? kernel<200, internal::SwappedForm>() : nullptr;
}

}  // namespace solgemm::test
