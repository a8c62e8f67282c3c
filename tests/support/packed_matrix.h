#pragma once

#include "solgemm/solgemm.h"
#include "support/matrix.h"

namespace solgemm::test {

// A bf16 matrix as packing and unpacking take it.
solgemm_dense dense_view(const GuardedMatrix& matrix);

// The packed form of an uploaded matrix or stack, on its back end, in a buffer of just the size it
// needs.
struct PackedMatrix {
  // Throws if the library refuses.
  PackedMatrix(const solgemm_dense& weights, bool outer_guards);
  PackedMatrix(const GuardedMatrix& weights, bool outer_guards)
      : PackedMatrix(dense_view(weights), outer_guards) {}

  GuardedMatrix buffer;
  solgemm_packed view{};
};

}  // namespace solgemm::test
