// The packing calls of the API. Each throws a Failure that names the argument at fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "solgemm/solgemm.h"

namespace solgemm::internal::packed {

size_t packed_size(const solgemm_dense& weights);

// The bytes of spill that the weights need beside a buffer of this size; 0 if they fit in it.
size_t spill_size(const solgemm_dense& weights, size_t buffer_bytes);

// If the pool does not fit in the target, it goes to `spill`. It must then live as long as the
// target, or any copy of its bytes, holds these values, and such a copy works on this device alone.
void pack(const solgemm_dense& weights, solgemm_packed& target, std::span<std::byte> spill = {});

void unpack(const solgemm_packed& source, const solgemm_dense& weights);

// The same for one expert of a stack, which has its own room in the pool and may have its own
// spill.

size_t expert_spill_size(const solgemm_dense& weights, const solgemm_packed& stack, int64_t expert);

void pack_expert(const solgemm_dense& weights, const solgemm_packed& stack, int64_t expert,
                 std::span<std::byte> spill = {});

void unpack_expert(const solgemm_packed& stack, int64_t expert, const solgemm_dense& weights);

}  // namespace solgemm::internal::packed
