#pragma once

#include <cstdint>
#include <vector>

#include "gpu.h"
#include "problem.h"

namespace solgemm::test {

inline internal::Gpu b200() { return internal::known_gpu("b200").value_or(internal::Gpu{}); }

// The benchmark's 43 cases.
inline std::vector<internal::Shape> suite_shapes() {
  std::vector<int64_t> batches = {1, 2, 4, 7, 15, 35, 70, 972, 2053, 2379, 8192};
  for (int64_t m = 8; m <= 256; m += 8) batches.push_back(m);
  std::vector<internal::Shape> shapes;
  shapes.reserve(batches.size());
  for (const int64_t m : batches) shapes.push_back({.m = m, .n = 28672, .k = 4096});
  return shapes;
}

}  // namespace solgemm::test
