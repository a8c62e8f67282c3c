// The packing calls of the API. Each throws a Failure that names the argument at fault.
#pragma once

#include <cstddef>

#include "solgemm/solgemm.h"

namespace solgemm::internal::packed {

size_t packed_size(const solgemm_dense& weights);

void pack(const solgemm_dense& weights, solgemm_packed& target);

void unpack(const solgemm_packed& source, const solgemm_dense& weights);

}  // namespace solgemm::internal::packed
