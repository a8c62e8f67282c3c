#include "kernels/pipeline/tensor_map.h"

#include <array>

#include "kernels/driver.h"
#include "plan/geometry.h"

namespace solgemm::internal {
namespace {

// On Blackwell, drivers set a bit with which a tensor under 128 KB can fault (NVIDIA's notes on
// 595.71.05). One map may hold two such tensors, however far apart.
void mend_if_small(CUtensorMap& map, std::initializer_list<Dimension> dimensions) {
  constexpr double kSafeBytes = 2 * (128 << 10);
  constexpr uint64_t kFaultyBit = uint64_t{1} << 21;
  auto bytes = static_cast<double>(dimensions.begin()->stride_bytes);
  for (const Dimension& dimension : dimensions) bytes *= static_cast<double>(dimension.extent);
  if (bytes < kSafeBytes) map.opaque[1] &= ~kFaultyBit;
}

}  // namespace

CUtensorMap encode_map(const void* data, MapKind kind, std::initializer_list<Dimension> dimensions,
                       Kernel reader, bool promotes) {
  constexpr size_t kMostDimensions = 5;
  std::array<cuuint64_t, kMostDimensions> extents{};
  std::array<cuuint64_t, kMostDimensions> strides{};
  std::array<cuuint32_t, kMostDimensions> box{};
  std::array<cuuint32_t, kMostDimensions> element_steps{};
  cuuint32_t rank = 0;
  for (const Dimension& dimension : dimensions) {
    extents.at(rank) = dimension.extent;
    strides[rank] = dimension.stride_bytes;
    box[rank] = dimension.box;
    element_steps[rank++] = 1;
  }
  const bool swizzled = kind == MapKind::kSwizzled;
  // Rows that straddle lines would otherwise come from DRAM a part of a line at a time.
  const auto least_promotion = strides[1] % kLineBytes != 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                                            : CU_TENSOR_MAP_L2_PROMOTION_NONE;
  static const DriverFunction<PFN_cuTensorMapEncodeTiled_v12000> encode("cuTensorMapEncodeTiled");
  CUtensorMap map;
  encode(&map, swizzled ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT64, rank,
         const_cast<void*>(data), extents.data(), &strides[1], box.data(), element_steps.data(),
         CU_TENSOR_MAP_INTERLEAVE_NONE,
         swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
         promotes ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : least_promotion,
         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (reader == Kernel::kBlackwell) mend_if_small(map, dimensions);
  return map;
}

uint64_t row_bytes(const InputMatrix& matrix) {
  return round_up<uint64_t>(matrix.stride * kElementBytes, kVectorBytes);
}

CUtensorMap matrix_map(const InputMatrix& matrix, int64_t rows, int64_t k, int box_rows,
                       Kernel reader) {
  return encode_map(matrix.data, MapKind::kSwizzled,
                    {{k, kElementBytes, kBoxK}, {rows, row_bytes(matrix), box_rows}}, reader);
}

}  // namespace solgemm::internal
