#pragma once

#include <cstdint>

#include "formats/packed/decode.h"

namespace solgemm::internal::packed {

void decode_row(const Matrix& matrix, int64_t row, int64_t columns, uint16_t* weights);

}  // namespace solgemm::internal::packed
