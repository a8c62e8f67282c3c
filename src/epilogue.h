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
// call.
enum class Epilogues : uint8_t { kUsual, kAll };

constexpr Epilogues smallest_set_with(const Epilogue& epilogue) {
  const bool usual = (epilogue.gate == SOLGEMM_LINEAR || epilogue.gate == SOLGEMM_SWIGLU) &&
                     !epilogue.f32_output && epilogue.gate_preactivations == nullptr;
  return usual ? Epilogues::kUsual : Epilogues::kAll;
}

template <Epilogues kSet>
SOLGEMM_HOST_DEVICE constexpr bool writes_f32(const Epilogue& epilogue) {
  return kSet == Epilogues::kAll && epilogue.f32_output;
}

// Turns one thread's accumulators into results, in place. Under a gate, runs of Place::kRun
// accumulators of gate and of up rows alternate, and each result takes the place of the first of
// its pair.
//
// `place` knows which tokens and weight rows the accumulators belong to:
//   up_first()                    whether the up rows' run precedes the gate's
//   add_bias(accum)                adds +0 where there is none, so that no padding of K shows
//   store_preactivations(accum)    rounds and writes every accumulator
//   store_f32(accum)               writes the results
// Results of 16 bits are the caller's to round and write, each kernel in its own fastest way.
template <Epilogues kSet = Epilogues::kAll, typename Place, int kCount>
SOLGEMM_HOST_DEVICE SOLGEMM_INLINE void apply_epilogue(const Epilogue& epilogue, const Place& place,
                                                       float (&accum)[kCount]) {
  constexpr int kRun = Place::kRun;
  const auto for_each_pair = [&accum](const auto& use) {
    SOLGEMM_UNROLL
    for (int pair = 0; pair < kCount / 2; ++pair) {
      const int first = (pair / kRun * 2 * kRun) + (pair % kRun);
      use(accum[first], accum[first + kRun]);
    }
  };
  place.add_bias(accum);
  if (epilogue.gated()) {
    if constexpr (kSet == Epilogues::kAll) {
      if (epilogue.gate_preactivations != nullptr) place.store_preactivations(accum);
    }
    const bool up_first = place.up_first();
    const auto activate = [&](auto activation) {
      for_each_pair([&](float& first, float& second) {
        const float activated = decltype(activation)::of(up_first ? second : first);
        first = arithmetic::multiply(activated, up_first ? first : second);
        second = 0;  // frees its register
      });
    };
    if constexpr (kSet == Epilogues::kAll) {
      with_activation(epilogue.gate, activate);
    } else {
      activate(Silu{});
    }
  }
  if constexpr (kSet == Epilogues::kAll) {
    if (epilogue.f32_output) place.store_f32(accum);
  }
}

}  // namespace solgemm::internal
