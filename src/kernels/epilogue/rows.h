// Where a token's row of an output lies is a policy of OutputOf. Every store of every GPU kernel
// finds its address through the policy's Cursor.
#pragma once

#include <cstdint>

#include "host_device.h"

namespace solgemm::internal {

// Token t has row t.
struct StridedRows {
  // One element of a matrix. Kernels also ask for addresses outside the matrix, and do not use
  // them. The stride is passed each time, so that it takes no register.
  template <typename Element>
  struct Cursor {
    Element* element;

    // In the same column, so many tokens on.
    [[nodiscard]] SOLGEMM_HOST_DEVICE Element* address(int64_t tokens, int64_t stride) const {
      return element + (tokens * stride);
    }
    SOLGEMM_HOST_DEVICE void skip_tokens(int tokens, int64_t stride) { element += tokens * stride; }
    SOLGEMM_HOST_DEVICE void skip_columns(int columns) { element += columns; }
  };

  template <typename Element>
  SOLGEMM_HOST_DEVICE static Cursor<Element> at(Element* matrix, int64_t stride, int64_t token,
                                                int64_t column) {
    return {matrix + (token * stride) + column};
  }
};

}  // namespace solgemm::internal
