#include "cpu/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/tasks.h"
#include "formats/packed/packer.h"

namespace solgemm::internal::packed {
namespace {

// A task takes the rows that share their lists.
template <typename Run>
void for_each_block(const Dense& weights, const Run& run) {
  constexpr double kOperationsPerWeight = 8;
  const auto blocks = ceil_div<int64_t>(weights.rows, kListRows);
  const double operations = kOperationsPerWeight * static_cast<double>(weights.rows) *
                            static_cast<double>(weights.columns);
  run_tasks(thread_count(operations, blocks), blocks,
            [&](int /*thread*/, int64_t block) { run(block); });
}

template <typename Run>
void for_each_row(const Dense& weights, const Run& run) {
  for_each_block(weights, [&](int64_t block) {
    const int64_t end = std::min(weights.rows, (block + 1) * kListRows);
    for (int64_t row = block * kListRows; row < end; ++row) run(row);
  });
}

void survey(const Dense& weights, Index& index) {
  const int64_t spans = weights.layout().spans();
  for_each_row(weights, [&](int64_t row) {
    const std::span values(weights.row(row), weights.columns);
    std::array<uint64_t, kMagnitudes> counts{};
    for (const uint16_t weight : values) ++counts[magnitude_of(weight)];
    const uint8_t base = index.bases()[row] = best_base(counts.data());
    for (int64_t span = 0; span < spans; ++span) {
      const int64_t begin = span * kSpanColumns;
      index.starts()[(row / kListRows * spans) + span] += std::ranges::count_if(
          values.subspan(begin, std::min(kSpanColumns, weights.columns - begin)),
          [base](uint16_t weight) { return is_exception(weight, base); });
    }
  });
}

void encode(const Dense& weights, Index& index, uint8_t* buffer, uint32_t* exceptions) {
  const Layout layout = weights.layout();
  std::memcpy(buffer + layout.header(), index.words().data(), index.words().size_bytes());
  for_each_block(weights, [&](int64_t block) {
    uint32_t next = index.starts()[block * layout.spans()];
    const uint32_t end = index.starts()[(block + 1) * layout.spans()];
    const int64_t end_group = std::min(layout.groups, (block + 1) * kListGroups);
    for (int64_t box = 0; box < layout.boxes; ++box) {
      for (int64_t group = block * kListGroups; group < end_group; ++group) {
        for (int lane = 0; lane < kLanes; ++lane) {
          const LaneEncoder encoder(weights, index.bases(), group, box, lane);
          encoder.write_unit(buffer + layout.unit(group, box));
          next = encoder.write_exceptions(exceptions, next, end);
        }
      }
    }
  });
}

void decode(const Matrix& matrix, const Dense& weights) {
  for_each_row(weights,
               [&](int64_t row) { decode_row(matrix, row, weights.columns, weights.row(row)); });
}

}  // namespace

void decode_row(const Matrix& matrix, int64_t row, int64_t columns, uint16_t* weights) {
  for (int64_t column = 0; column < columns; column += Vector::kWeights) {
    const Vector vector = matrix.usual_vector(row, column);
    const int count = static_cast<int>(std::min<int64_t>(Vector::kWeights, columns - column));
    for (int i = 0; i < count; ++i) weights[column + i] = vector[i];
  }
  const auto correct = [weights](int64_t column, uint32_t xor_bits) {
    weights[column] ^= xor_bits << 8;
  };
  for (int64_t begin = 0; begin < columns; begin += kSpanColumns) {
    matrix.for_each_exception(row, begin, std::min(columns, begin + kSpanColumns), correct);
  }
}

Packer cpu_packer() { return {survey, encode, decode}; }

}  // namespace solgemm::internal::packed
