#pragma once

namespace solgemm::internal {

// A tile's corner in C, and how far it reaches. It may reach outside C.
template <typename Index>
struct TileOf {
  Index column;
  Index token;
  int columns;
  int tokens;
  int expert = 0;               // whose weights it takes, if they are a stack
  bool shares_weights = false;  // with other tiles of that expert
};

using Tile = TileOf<int>;  // TMA's coordinates have 32 bits

}  // namespace solgemm::internal
