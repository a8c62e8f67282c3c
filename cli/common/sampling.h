#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace solgemm::common {

// SplitMix64's output function: any element's value follows from its place alone.
constexpr uint64_t scramble(uint64_t x) {
  x *= 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Up to `count` rows out of m, spread evenly, with the first and the last.
inline std::vector<int64_t> sampled_rows(int64_t m, int64_t count) {
  std::vector<int64_t> rows(std::min(m, count));
  const int64_t gaps = std::max<int64_t>(std::ssize(rows) - 1, 1);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i * (m - 1) / gaps;
  return rows;
}

}  // namespace solgemm::common
