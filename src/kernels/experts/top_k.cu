// A warp chooses a token's experts, with the logits in its registers. Lane j keeps the j-th choice.
#include <cmath>

#include "experts/slots.h"
#include "experts/top_k.h"
#include "integers.h"
#include "kernels/experts/params.h"
#include "kernels/experts/queue.h"
#include "kernels/ptx/numbers.cuh"
#include "kernels/ptx/threads.cuh"
#include "plan/experts/plan.h"

namespace solgemm::internal::experts {
namespace {

constexpr int kCtaTokens = 4;
constexpr uint32_t kSign = 1U << 31;
constexpr uint32_t kTaken = 0;  // below every logit's key

// Keys are ordered as their logits are, which lets one instruction find a warp's largest.
__device__ uint32_t key_of(float logit) {
  const uint32_t bits = __float_as_uint(__fadd_rn(logit, 0.0F));  // -0 equals 0
  return max((bits & kSign) != 0 ? ~bits : bits | kSign, kTaken + 1);
}

__device__ float logit_of(uint32_t key) {
  return __uint_as_float((key & kSign) != 0 ? key ^ kSign : ~key);
}

__device__ float warp_sum(float sum) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2)
    sum += __shfl_xor_sync(~0U, sum, distance);
  return sum;
}

template <typename Logit, int kLaneExperts>
__global__ void __launch_bounds__(kCtaTokens* kWarpThreads)
    choose(const __grid_constant__ TopK params) {
  const int lane = ptx::lane();
  const int64_t token = (int64_t{blockIdx.x} * kCtaTokens) + ptx::warp();
  ptx::wait_then_let_next_kernel_start();
  if (token >= params.tokens) return;
  const Logit* row = static_cast<const Logit*>(params.logits) + (token * params.experts);
  const bool is_padding = params.is_padding != nullptr && params.is_padding[token];
  uint32_t keys[kLaneExperts];
#pragma unroll
  for (int i = 0; i < kLaneExperts; ++i) {
    const int expert = (i * kWarpThreads) + lane;
    const uint32_t key = key_of(static_cast<float>(row[min(expert, params.experts - 1)]));
    keys[i] = expert < params.experts ? key : kTaken;
  }
  uint32_t own_key = kTaken;
  int own_expert = kNoExpert;
#pragma unroll 1
  for (int slot = 0; slot < params.top_k; ++slot) {
    uint32_t largest = kTaken;
    int place = 0;
#pragma unroll
    for (int i = 0; i < kLaneExperts; ++i) {
      place = keys[i] > largest ? (i * kWarpThreads) + lane : place;
      largest = max(largest, keys[i]);
    }
    const uint32_t key = __reduce_max_sync(~0U, largest);
    const int expert = __reduce_min_sync(~0U, largest == key ? place : kMostExperts);
#pragma unroll
    for (int i = 0; i < kLaneExperts; ++i)
      keys[i] = (i * kWarpThreads) + lane == expert ? kTaken : keys[i];
    if (lane == slot) {
      own_key = key;
      own_expert = expert;
    }
  }
  const float top = logit_of(__shfl_sync(~0U, own_key, 0));
  const auto term = [top](uint32_t key) { return key == kTaken ? 0 : expf(logit_of(key) - top); };
  float sum = term(own_key);
  if (!params.renormalize) {
#pragma unroll
    for (const uint32_t key : keys) sum += term(key);
  }
  const float weight = term(own_key) / warp_sum(sum);
  if (lane >= params.top_k) return;
  params.ids[(token * params.top_k) + lane] = is_padding ? kNoExpert : own_expert;
  params.weights[(token * params.top_k) + lane] = !is_padding && weight >= 0 ? weight : 0;
}

template <typename Logit, int kLaneExperts = 4>
const void* kernel_for(int experts) {
  if constexpr (kLaneExperts * kWarpThreads < kMostExperts) {
    if (experts > kLaneExperts * kWarpThreads) return kernel_for<Logit, 2 * kLaneExperts>(experts);
  }
  return reinterpret_cast<const void*>(&choose<Logit, kLaneExperts>);
}

const void* kernel_for(const TopK& top_k) {
  if (top_k.type == LogitType::kF16) return kernel_for<__half>(top_k.experts);
  if (top_k.type == LogitType::kBf16) return kernel_for<__nv_bfloat16>(top_k.experts);
  return kernel_for<float>(top_k.experts);
}

}  // namespace

void launch(const TopK& top_k, const Gpu& gpu, void* stream) {
  Launch<TopK>{kernel_for(top_k), ceil_div(top_k.tokens, kCtaTokens), kCtaTokens * kWarpThreads, 0,
               top_k}
      .queue(stream, kernels_overlap(gpu));
}

}  // namespace solgemm::internal::experts
