#pragma once

namespace solgemm::internal {

// A tile's corner in C, and how far it reaches. It may reach outside C.
template <typename Index>
struct TileOf {
  Index column;
  Index token;
  int columns;
  int tokens;
};

using Tile = TileOf<int>;  // TMA's coordinates have 32 bits

}  // namespace solgemm::internal
