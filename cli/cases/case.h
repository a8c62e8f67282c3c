// A case as the tool's flags, reports and records speak of it. To them, N counts weight rows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/case.h"
#include "problem.h"

namespace solgemm::cli {

using common::Case;
using common::name_of;
using common::Tolerance;

internal::Shape shape_of(const Case& problem);

// Throws if the epilogue is gated and the rows are odd.
Case with_weight_shape(Case layer, int64_t weight_rows, int64_t k);

// Throws if a size is not positive or is absurd.
void check_sizes(const Case& problem);

std::string_view epilogue_name(const Case& problem);

// All but M, as in "N=28672 K=4096 bf16 swiglu packed".
std::string layer_name(const Case& problem);

}  // namespace solgemm::cli
