#include "packing_survey.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "operand.h"

namespace solgemm::internal::packed {

Dense dense_of(const solgemm_dense& weights, int64_t expert) {
  return {static_cast<uint16_t*>(weights.data) + (expert * weights.expert_stride), weights.rows,
          weights.columns, weights.stride, weights.stream};
}

Packer packer_for(const solgemm_dense& weights) {
  return weights.backend == SOLGEMM_CPU ? cpu_packer() : gpu_packer();
}

Survey::Survey(const solgemm_dense& weights)
    : layout_{dense_of(weights).layout(), weights.experts},
      groups_(layout_.matrices() * layout_.matrix.groups) {
  // Each survey waits for the GPU, so experts that follow one another are taken as one matrix.
  const bool is_one_run =
      weights.rows % kUnitRows == 0 && weights.expert_stride == weights.rows * weights.stride;
  const int64_t run = is_one_run ? layout_.matrices() : 1;
  const int64_t groups = layout_.matrix.groups;
  for (int64_t i = 0; i < layout_.matrices() && groups * layout_.matrix.boxes > 0; i += run) {
    Dense dense = dense_of(weights, i);
    dense.rows *= run;
    packer_for(weights).survey(dense, std::span(groups_).subspan(i * groups, run * groups));
  }
  for (const GroupSurvey& group : groups_) {
    exceptions_ += static_cast<int64_t>(group.exceptions);
    pooled_vectors_ += static_cast<int64_t>(group.pooled_vectors);
  }
  if (pooled_vectors_ > kMostPooledVectors) {
    refuse("weights' exceptions take " + std::to_string(pool_bytes()) +
           " bytes, and a buffer holds under 32 GiB of them: keep it dense");
  }
}

std::span<const GroupSurvey> Survey::groups_of(int64_t matrix) const {
  return std::span(groups_).subspan(matrix * layout_.matrix.groups, layout_.matrix.groups);
}

std::vector<uint32_t> Survey::rooms(uint32_t capacity) const {
  const bool fits = std::cmp_less_equal(pooled_vectors_, capacity);
  const int64_t worst =
      std::min(layout_.matrix.groups * layout_.matrix.boxes * kUnitVectors, kMostPooledVectors);
  int64_t spare = capacity - (fits ? pooled_vectors_ : 0);
  int64_t growth_left = (worst * layout_.matrices()) - (fits ? pooled_vectors_ : 0);
  std::vector<uint32_t> firsts{0};
  for (int64_t matrix = 0; matrix < layout_.matrices(); ++matrix) {
    int64_t need = 0;
    for (const GroupSurvey& group : groups_of(matrix)) need += fits ? group.pooled_vectors : 0;
    const int64_t growth = worst - need;
    const int64_t share = spare >= growth_left ? growth : spare * growth / growth_left;
    spare -= share;
    growth_left -= growth;
    firsts.push_back(static_cast<uint32_t>(firsts.back() + need + share));
  }
  return firsts;
}

std::vector<uint8_t> Survey::index(int64_t matrix, const SpillHeader& header,
                                   uint32_t first_vector) const {
  const Layout& layout = layout_.matrix;
  const int64_t stretches = std::min<int64_t>(layout.stretches(), 1);
  std::vector<uint8_t> bytes(layout.start(0, stretches) - layout.header());
  const auto put = [&](int64_t offset, const auto& part) {
    std::memcpy(&bytes[offset - layout.header()], &part, sizeof part);
  };
  put(layout.header(), header);
  const std::span<const GroupSurvey> groups = groups_of(matrix);
  for (int64_t group = 0; group < layout.groups * stretches; ++group) {
    put(layout.bases() + (group * kUnitRows), groups[group].bases);
    put(layout.start(group, 0), first_vector);
    first_vector += groups[group].pooled_vectors;
  }
  return bytes;
}

}  // namespace solgemm::internal::packed
