#include "cpu/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/tasks.h"
#include "formats/packed/packer.h"

namespace solgemm::internal::packed {
namespace {

template <typename Run>
void for_each_group(const Dense& weights, const Run& run) {
  constexpr double kOperationsPerWeight = 8;
  const int64_t groups = weights.layout().groups;
  const double operations = kOperationsPerWeight * static_cast<double>(weights.rows) *
                            static_cast<double>(weights.columns);
  run_tasks(thread_count(operations, groups), groups,
            [&](int /*thread*/, int64_t group) { run(group); });
}

template <typename Run>
void for_each_row(const Dense& weights, int64_t group, const Run& run) {
  const int64_t end = std::min(weights.rows, (group + 1) * kUnitRows);
  for (int64_t row = group * kUnitRows; row < end; ++row) run(row);
}

struct SpanEncoder {
  std::array<ShareEncoder, kLanes> shares;
  uint32_t bitmap = 0;

  SpanEncoder(const Dense& weights, const uint8_t* bases, int64_t group, int64_t span) {
    for (int vector = 0; vector < kLanes; ++vector) {
      shares[vector] = {weights, bases, group, span, vector};
      bitmap |= shares[vector].is_pooled() ? 1U << vector : 0;
    }
  }
};

void survey(const Dense& weights, std::span<GroupSurvey> groups) {
  for_each_group(weights, [&](int64_t group) {
    GroupSurvey& found = groups[group] = {};
    for_each_row(weights, group, [&](int64_t row) {
      std::array<uint64_t, kMagnitudes> counts{};
      for (const uint16_t weight : std::span(weights.row(row), weights.columns)) {
        ++counts[magnitude_of(weight)];
      }
      const Window window = best_window(counts.data());
      found.bases[row % kUnitRows] = window.base;
      found.exceptions += weights.columns - window.weights;
    });
    for (int64_t span = 0; span < weights.layout().spans(); ++span) {
      found.pooled_vectors += vectors_in(SpanEncoder(weights, found.bases, group, span).bitmap);
    }
  });
}

void copy(const Dense& /*weights*/, void* target, const void* source, size_t bytes) {
  std::memcpy(target, source, bytes);
}

void finish(const Dense& /*weights*/) {}

void encode(const Dense& weights, const Target& target) {
  const Layout& layout = target.layout;
  if (layout.spans() == 0) return;
  for_each_group(weights, [&](int64_t group) {
    uint32_t start = *target.at<uint32_t>(layout.start(group, 0));
    const uint8_t* bases = target.data + layout.bases() + (group * kUnitRows);
    for (int64_t span = 0; span < layout.spans(); ++span) {
      const SpanEncoder encoder(weights, bases, group, span);
      for (const ShareEncoder& share : encoder.shares) {
        share.write(target, group, span, encoder.bitmap, start);
      }
      start += vectors_in(encoder.bitmap);
    }
  });
}

void decode(const Matrix& matrix, const Dense& weights) {
  for_each_group(weights, [&](int64_t group) {
    for_each_row(weights, group,
                 [&](int64_t row) { decode_row(matrix, row, weights.columns, weights.row(row)); });
  });
}

}  // namespace

void decode_row(const Matrix& matrix, int64_t row, int64_t columns, uint16_t* weights) {
  for (int64_t column = 0; column < columns; column += Vector::kWeights) {
    const Vector vector = matrix.vector(row, column);
    const int count = static_cast<int>(std::min<int64_t>(Vector::kWeights, columns - column));
    for (int i = 0; i < count; ++i) weights[column + i] = vector[i];
  }
}

Packer cpu_packer() { return {survey, copy, encode, finish, decode}; }

}  // namespace solgemm::internal::packed
