#include "emulator/tma.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "emulator/controls.h"
#include "emulator/shared_memory.h"

namespace solgemm::test::emulator {
namespace {

constexpr uint32_t kSwizzleBytes = 128;
constexpr uint32_t kLongestBox = 256;
constexpr uint32_t kVectorBytes = 16;

struct Map {
  const uint8_t* data;
  uint64_t flags;  // where the driver keeps the bit that small tensors must not have
  std::array<uint64_t, kMostDimensions> strides;
  std::array<uint32_t, kMostDimensions> extents;
  std::array<int, kMostDimensions> box;
  int dimensions;
  CUtensorMapL2promotion promotion;
  CUtensorMapSwizzle swizzle;
  std::array<uint8_t, 20> unused;

  [[nodiscard]] int lines() const { return box[1] * box[2] * box[3] * box[4]; }
  [[nodiscard]] uint32_t line_bytes() const { return box[0] * strides[0]; }

  // The bug that NVIDIA's notes on driver 595.71.05 describe, made certain.
  [[nodiscard]] bool can_fault() const {
    uint64_t span = 2;
    for (int i = 0; i < kMostDimensions; ++i) span += (extents[i] - 1) * strides[i];
    return controls.card == kB200 && (flags >> 21) % 2 == 1 && span < (128 << 10);
  }
};

using Line = std::array<uint8_t, kLongestBox * sizeof(uint64_t)>;

// Zeros, where it is outside the tensor.
void read_line(const Map& map, const Coordinates& corner, int index, Line& line) {
  std::fill_n(line.begin(), map.line_bytes(), 0);
  const uint8_t* start = map.data + (corner[0] * map.strides[0]);
  for (int i = 1; i < kMostDimensions; index /= map.box[i++]) {
    const auto coordinate = static_cast<uint32_t>(corner[i] + (index % map.box[i]));
    if (coordinate >= map.extents[i]) return;
    start += coordinate * map.strides[i];
  }
  const int64_t inside = std::min<int64_t>(int64_t{map.extents[0]} - corner[0], map.box[0]);
  if (inside > 0) std::memcpy(line.data(), start, inside * map.strides[0]);
}

void write_line(const Map& map, uint32_t destination, int index, const Line& line) {
  const uint32_t address = destination + (index * map.line_bytes());
  const bool swizzles = map.swizzle == CU_TENSOR_MAP_SWIZZLE_128B;
  const uint32_t swizzle = swizzles ? address / kSwizzleBytes % 8 * kVectorBytes : 0;
  for (uint32_t offset = 0; offset < map.line_bytes(); offset += kVectorBytes) {
    std::memcpy(shared_bytes(address + (offset ^ swizzle), kVectorBytes), &line[offset],
                kVectorBytes);
  }
}

}  // namespace

CUresult encode_tensor_map(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t dimensions,
                           void* data, const cuuint64_t* extents, const cuuint64_t* strides,
                           const cuuint32_t* box, const cuuint32_t* element_steps,
                           CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                           CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const bool swizzled_lines = type == CU_TENSOR_MAP_DATA_TYPE_UINT16 &&
                              swizzle == CU_TENSOR_MAP_SWIZZLE_128B && 2 * box[0] == kSwizzleBytes;
  const bool words = type == CU_TENSOR_MAP_DATA_TYPE_UINT64 &&
                     swizzle == CU_TENSOR_MAP_SWIZZLE_NONE && box[0] % 2 == 0;
  if ((!swizzled_lines && !words) || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE || dimensions > kMostDimensions) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  Map map{.data = static_cast<const uint8_t*>(data),
          .flags = ~uint64_t{0},
          .strides = {words ? sizeof(uint64_t) : sizeof(uint16_t)},
          .extents = {1, 1, 1, 1, 1},
          .box = {1, 1, 1, 1, 1},
          .dimensions = static_cast<int>(dimensions),
          .promotion = promotion,
          .swizzle = swizzle,
          .unused = {}};
  bool legal = reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0;
  for (cuuint32_t i = 0; i < dimensions; ++i) {
    legal &= extents[i] > 0 && extents[i] >> 32 == 0 && box[i] > 0 && box[i] <= kLongestBox &&
             element_steps[i] == 1;
    map.extents[i] = extents[i];
    map.box[i] = static_cast<int>(box[i]);
    if (i == 0) continue;
    legal &= strides[i - 1] % kVectorBytes == 0 && strides[i - 1] >> 40 == 0;
    map.strides[i] = strides[i - 1];
  }
  *encoded = std::bit_cast<CUtensorMap>(map);
  return legal ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUtensorMapL2promotion promotion_of(const CUtensorMap& map) {
  return std::bit_cast<Map>(map).promotion;
}

void start_copy(const CUtensorMap& encoded, int dimensions, Coordinates corner,
                uint32_t destination, uint32_t barrier) {
  const auto map = std::bit_cast<Map>(encoded);
  if (map.dimensions != dimensions) fault("a copy does not fit its tensor map");
  if (map.can_fault()) fault("the map of a tensor under 128 KB has bit 85 set");
  if (destination % kSwizzleBytes != 0 || corner[0] < 0 ||
      corner[0] * map.strides[0] % kVectorBytes != 0) {
    fault("a copy is misaligned");
  }
  Line nans;
  std::fill_n(nans.begin(), map.line_bytes(), 0xff);
  for (int index = 0; index < map.lines(); ++index) write_line(map, destination, index, nans);
  later(latency_ns(), [=] {
    Line line;
    for (int index = 0; index < map.lines(); ++index) {
      read_line(map, corner, index, line);
      write_line(map, destination, index, line);
    }
    complete_bytes(barrier, map.lines() * map.line_bytes());
  });
}

void start_multicast(const CUtensorMap& encoded, int dimensions, Coordinates corner,
                     uint32_t destination, uint32_t barrier, uint32_t ctas) {
  ++controls.usage.multicasts;
  if (omits(Step::kMulticast)) ctas = 1U << place.cluster_rank;
  for (; ctas != 0; ctas &= ctas - 1) {
    const int rank = std::countr_zero(ctas);
    start_copy(encoded, dimensions, corner, in_cta(destination, rank), in_cta(barrier, rank));
  }
}

}  // namespace solgemm::test::emulator
