// What becomes of the fp32 accumulators, and the one function that does it on every back end.
#pragma once

#include <cstdint>

#include "activations.h"
#include "host_device.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {

struct Epilogue {
  solgemm_epilogue gate = SOLGEMM_LINEAR;  // otherwise C = activation(gate) * up
  bool f32_output = false;
  bool squared_relu = false;   // of a linear result; only Epilogues::kExperts has it
  const void* bias = nullptr;  // null, or a value for each weight row, the gate's first
  // Null, or where a gated call's accumulators also go, before the activation.
  uint16_t* gate_preactivations = nullptr;
  uint16_t* up_preactivations = nullptr;
  int64_t preactivation_stride = 0;

  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr bool gated() const { return gate != SOLGEMM_LINEAR; }

  // The weight rows behind each column of C.
  [[nodiscard]] SOLGEMM_HOST_DEVICE constexpr int rows_per_column() const {
    return gated() ? 2 : 1;
  }
};

// Which epilogues a kernel has code for. A kernel's last tile runs that code cold, from DRAM, so
// the Hopper kernels are built a second time for the usual ones alone: that saves up to 4 us a
// call. kAll is all that a matrix product can ask for, and kExperts has every activation, but
// no bias and no fp32 results.
enum class Epilogues : uint8_t { kUsual, kAll, kExperts };

constexpr Epilogues smallest_set_with(const Epilogue& epilogue) {
  const bool usual = (epilogue.gate == SOLGEMM_LINEAR || epilogue.gate == SOLGEMM_SWIGLU) &&
                     !epilogue.f32_output && epilogue.gate_preactivations == nullptr;
  return usual ? Epilogues::kUsual : Epilogues::kAll;
}

template <Epilogues kSet>
SOLGEMM_HOST_DEVICE constexpr bool writes_f32(const Epilogue& epilogue) {
  return kSet == Epilogues::kAll && epilogue.f32_output;
}

// Runs of kRun accumulators of gate and of up rows alternate, and each result takes the place of
// the first of its pair.
template <int kRun, typename Activation, int kCount>
SOLGEMM_HOST_DEVICE SOLGEMM_INLINE void apply_gate(Activation /*activation*/, bool up_first,
                                                   float (&accum)[kCount]) {
  SOLGEMM_UNROLL
  for (int pair = 0; pair < kCount / 2; ++pair) {
    float& first = accum[(pair / kRun * 2 * kRun) + (pair % kRun)];
    float& second = (&first)[kRun];
    const float activated = Activation::of(up_first ? second : first);
    first = arithmetic::multiply(activated, up_first ? first : second);
    second = 0;  // frees its register
  }
}

// Calls `use` with a function that turns any whole runs of accumulators into results. Experts have
// no bias, and their final sum hides the sign of a zero.
template <int kRun, typename Use>
SOLGEMM_HOST_DEVICE SOLGEMM_INLINE void with_experts_epilogue(const Epilogue& epilogue,
                                                              const Use& use) {
  if (epilogue.gated()) {
    with_activation(epilogue.gate, [&](auto activation) {
      use([&](auto& accum) { apply_gate<kRun>(activation, false, accum); });
    });
  } else if (epilogue.squared_relu) {
    use([](auto& accum) {
      SOLGEMM_UNROLL
      for (float& sum : accum) sum = SquaredRelu::of(sum);
    });
  } else {
    use([](auto& /*accum*/) {});
  }
}

// Turns one thread's accumulators into results, in place.
//
// `place` knows which tokens and weight rows the accumulators belong to:
//   kRun                          as for apply_gate
//   up_first()                    whether the up rows' run precedes the gate's
//   add_bias(accum)                adds +0 where there is none, so that no padding of K shows
//   store_preactivations(accum)    rounds and writes every accumulator
//   store_f32(accum)               writes the results
// Results of 16 bits are the caller's to round and write, each kernel in its own fastest way.
template <Epilogues kSet = Epilogues::kAll, typename Place, int kCount>
SOLGEMM_HOST_DEVICE SOLGEMM_INLINE void apply_epilogue(const Epilogue& epilogue, const Place& place,
                                                       float (&accum)[kCount]) {
  if constexpr (kSet == Epilogues::kExperts) {
    if (epilogue.gate_preactivations != nullptr) place.store_preactivations(accum);
    with_experts_epilogue<Place::kRun>(epilogue, [&](const auto& apply) { apply(accum); });
  } else {
    place.add_bias(accum);
    if (epilogue.gated()) {
      if constexpr (kSet == Epilogues::kAll) {
        if (epilogue.gate_preactivations != nullptr) place.store_preactivations(accum);
      }
      const bool up_first = place.up_first();
      const auto gate = [&](auto activation) {
        apply_gate<Place::kRun>(activation, up_first, accum);
      };
      if constexpr (kSet == Epilogues::kAll) {
        with_activation(epilogue.gate, gate);
      } else {
        gate(Silu{});
      }
    }
    if constexpr (kSet == Epilogues::kAll) {
      if (epilogue.f32_output) place.store_f32(accum);
    }
  }
}

}  // namespace solgemm::internal
