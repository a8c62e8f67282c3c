// Remembers plans by all that they depend on. A plan holds no data of a call.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "plan/plan.h"
#include "problem.h"

namespace solgemm::internal {

// For one thread. When it is full it starts afresh, which costs a model one search for each shape.
class PlanCache {
 public:
  static constexpr size_t kCapacity = 4096;  // about 1 MB

  // `name` is that of the kernel or of one of its plans. If `search` throws, nothing is remembered.
  template <typename Search>
  Plan find(const Shape& shape, const Gpu& gpu, Kernel kernel, std::string_view name,
            const Search& search) {
    Key key = key_of(shape, gpu, kernel, name);
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
    const Plan plan = search();
    if (plans_.size() >= kCapacity) plans_.clear();
    plans_.emplace(std::move(key), plan);
    return plan;
  }

  [[nodiscard]] size_t size() const { return plans_.size(); }

 private:
  using Key = std::tuple<int64_t, int64_t, int64_t, solgemm_dtype, solgemm_epilogue, Epilogues,
                         bool, WeightFormat, bool, Gpu, Kernel, std::string>;

  // A new field of Shape does not compile until it is named here.
  static Key key_of(const Shape& shape, const Gpu& gpu, Kernel kernel, std::string_view name) {
    const auto& [m, n, k, dtype, epilogue, inputs_aligned, format, two_weights] = shape;
    return {m,
            n,
            k,
            dtype,
            epilogue.gate,
            smallest_set_with(epilogue),
            inputs_aligned,
            format,
            two_weights,
            gpu,
            kernel,
            std::string(name)};
  }

  std::map<Key, Plan> plans_;
};

}  // namespace solgemm::internal
