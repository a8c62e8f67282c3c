// A grouped product on mma.sync: the portable kernel's roles, under the experts' policies.
#include <array>
#include <utility>

#include "kernels/experts/gather.cuh"
#include "kernels/portable/kernel.cuh"

namespace solgemm::internal::experts {

// As BandedTiles.
class PortableTiles {
 public:
  __device__ explicit PortableTiles(const PortableParams& params)
      : params_(params), scheduler_(params.schedule) {}

  [[nodiscard]] __device__ const RoutedScheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] __device__ bool done() const { return scheduler_.done(); }
  __device__ void advance() { scheduler_.advance(); }

  [[nodiscard]] __device__ portable::WideTile tile() const {
    const Tile own = scheduler_.tile();
    return {own.column, own.token, own.columns, own.tokens, own.expert};
  }

  [[nodiscard]] __device__ portable::WideOutput output() const {
    portable::WideOutput output = params_.output;
    const Tile own = scheduler_.tile();
    output.rows = own.token + own.tokens;
    return output;
  }

 private:
  const PortableParams& params_;
  RoutedScheduler scheduler_;
};

// One producer's copies of the tokens.
template <int kDepth>
class PortableGather {
 public:
  __device__ PortableGather(const PortableParams& params, const PortableTiles& tiles)
      : params_(params), gather_(params.tokens, tiles.scheduler(), ptx::warp() % kWarpgroupWarps) {}

  __device__ __forceinline__ void open_tile(const PortableTiles& tiles) {
    gather_.open_tile(tiles.scheduler());
  }

  __device__ __forceinline__ void copy(uint32_t stage, uint32_t step) const {
    gather_.copy(stage, static_cast<int>(step) * kDepth);
  }

  __device__ void close() const {
    RoutedScheduler::look_ahead(params_.schedule, static_cast<int>(threadIdx.x),
                                params_.producers * kWarpgroupThreads);
  }

 private:
  const PortableParams& params_;
  Gather<kDepth / kVectorElements, kWarpgroupWarps, kPortableVariants.back().tokens> gather_;
};

namespace {

template <int kWarp, WeightFormat kFormat>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): there is none
inline constexpr portable::Variant kWarpVariant = portable_warp(kWarp, kFormat);

template <typename Element, int kWarp, WeightFormat kFormat>
__global__ void __launch_bounds__(portable::kMostWarps* kWarpThreads, 1)
    portable_product(const __grid_constant__ PortableParams params) {
  portable::set_up_ring(params);
  if (!find_tiles(params.schedule)) return;
  ptx::wait_then_let_next_kernel_start();
  constexpr portable::Variant kOwn = kWarpVariant<kWarp, kFormat>;
  portable::run_roles<Element, kOwn>(params);
}

template <typename Element, WeightFormat kFormat>
const void* kernel_of(int warp) {
  return [&]<int... kWarp>(std::integer_sequence<int, kWarp...>) {
    return std::array{reinterpret_cast<const void*>(&portable_product<Element, kWarp, kFormat>)...}
        .at(warp);
  }(std::make_integer_sequence<int, kPortableWarps.size()>());
}

}  // namespace

const void* portable_kernel(int warp, WeightFormat format, solgemm_dtype dtype) {
  using enum WeightFormat;
  if (format == kPacked) return kernel_of<__nv_bfloat16, kPacked>(warp);
  return dtype == SOLGEMM_BF16 ? kernel_of<__nv_bfloat16, kDense>(warp)
                               : kernel_of<__half, kDense>(warp);
}

}  // namespace solgemm::internal::experts
