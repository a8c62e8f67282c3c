#include "emulator/tensor_cores.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <vector>

#include "cpu/numbers.h"
#include "emulator/controls.h"
#include "emulator/shared_memory.h"

namespace solgemm::test::emulator {
namespace {

constexpr int kWarpRows = 16;
constexpr int kDepth = 16;

using Row = std::array<uint16_t, kDepth>;
using WarpRows = std::array<Row, kWarpRows>;
using LaneSums = std::array<float*, kWarpLanes>;

const float* values_of(bool bf16) {
  static const std::vector<float> values = [] {
    std::vector<float> all;
    for (const solgemm_dtype dtype : {SOLGEMM_F16, SOLGEMM_BF16}) {
      for (int bits = 0; bits < 1 << 16; ++bits) all.push_back(internal::to_float(bits, dtype));
    }
    return all;
  }();
  return &values[bf16 ? 1 << 16 : 0];
}

void put_pair(Row& row, int lane, int half, uint32_t pair) {
  std::memcpy(&row[(8 * half) + (lane % 4 * 2)], &pair, sizeof pair);
}

void put_a_fragment(WarpRows& a, int lane, const uint32_t* words) {
  for (int i = 0; i < 4; ++i) put_pair(a[(lane / 4) + (i % 2 * 8)], lane, i / 2, words[i]);
}

// For each 8 rows of B, a lane has sums of rows l / 4 and l / 4 + 8 of A with two of them.
void multiply(bool bf16, const WarpRows& a, const Row* b, int width, const LaneSums& sums,
              bool accumulate) {
  const float* values = values_of(bf16);
  float a_by_k[kDepth][kWarpRows];
  for (int m = 0; m < kWarpRows; ++m) {
    for (int k = 0; k < kDepth; ++k) a_by_k[k][m] = values[a[m][k]];
  }
  for (int n = 0; n < width; ++n) {
    const auto sum = [&](int m) -> float& {
      return sums[(m % 8 * 4) + (n % 8 / 2)][(n / 8 * 4) + (m / 8 * 2) + (n % 2)];
    };
    float column[kWarpRows];
    for (int m = 0; m < kWarpRows; ++m) column[m] = accumulate ? sum(m) : 0;
    for (int k = 0; k < kDepth; ++k) {
      const float factor = values[b[n][k]];
#pragma omp simd
      for (int m = 0; m < kWarpRows; ++m) column[m] += a_by_k[k][m] * factor;
    }
    for (int m = 0; m < kWarpRows; ++m) sum(m) = column[m];
  }
}

// Of a K-major operand with the 128-byte swizzle, which is all that the kernels use.
Row read_row(uint64_t descriptor, int row) {
  constexpr uint64_t kField = 0x3fff;
  constexpr uint64_t kFields = kField | (kField << 16) | (kField << 32);
  if ((descriptor & ~kFields) != uint64_t{1} << 62) fault("a wgmma's descriptor is not emulated");
  const auto start = static_cast<uint32_t>((descriptor & kField) << 4);
  const auto group_stride = static_cast<uint32_t>(((descriptor >> 32) & kField) << 4);
  Row elements;
  for (size_t half = 0; half < 2; ++half) {
    const uint32_t address = start + (row / 8 * group_stride) + (row % 8 * 128) + (16 * half);
    const uint32_t swizzled = address ^ (address / 128 % 8 * 16);
    std::memcpy(&elements[8 * half], shared_bytes(in_cta(swizzled, place.cluster_rank), 16), 16);
  }
  return elements;
}

int first_a_row() { return place.warp() % 4 * kWarpRows; }

struct RunningWgmma {
  Wgmma operands;  // of lane 0
  LaneSums sums{};
  WarpRows a{};
  std::vector<Row> b;
  uint64_t group = 0;

  void finish() {
    const auto spoil_if_changed = [](Row& row, uint64_t descriptor, int index) {
      if (row != read_row(descriptor, index)) row.fill(0xffff);
    };
    for (int m = 0; m < kWarpRows && operands.a_registers == nullptr; ++m) {
      spoil_if_changed(a[m], operands.a_descriptor, first_a_row() + m);
    }
    for (int n = 0; n < operands.width; ++n) spoil_if_changed(b[n], operands.b_descriptor, n);
    multiply(operands.bf16, a, b.data(), operands.width, sums, operands.accumulate);
  }
};

struct WarpWgmmas {
  std::deque<RunningWgmma> running;
  uint64_t groups = 0;  // that are committed
  bool fenced = false;  // since the last wait, after which a kernel is free to touch registers
};

std::vector<WarpWgmmas> by_warp;

WarpWgmmas& own_wgmmas() { return by_warp[place.thread_in_cluster() / kWarpLanes]; }

void start(const Lanes& lanes) {
  WarpWgmmas& warp = own_wgmmas();
  if (!warp.fenced) fault("a wgmma has no fence before it");
  const Wgmma& first = operands_of<Wgmma>(lanes, 0);
  RunningWgmma started{.operands = first, .b = std::vector<Row>(first.width), .group = warp.groups};
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const Wgmma& own = operands_of<Wgmma>(lanes, lane);
    if (own.a_descriptor != first.a_descriptor || own.b_descriptor != first.b_descriptor ||
        own.width != first.width || own.accumulate != first.accumulate) {
      fault("the lanes of a warp start different wgmmas");
    }
    started.sums[lane] = own.sums;
    if (first.a_registers != nullptr) put_a_fragment(started.a, lane, own.a_registers);
  }
  if (first.a_registers == nullptr) {
    ++controls.usage.wgmmas_from_shared;
    for (int m = 0; m < kWarpRows; ++m) {
      started.a[m] = read_row(first.a_descriptor, first_a_row() + m);
    }
  } else {
    ++controls.usage.wgmmas_from_registers;
    for (const RunningWgmma& earlier : warp.running) {
      if (earlier.operands.a_registers == first.a_registers && earlier.a != started.a) {
        fault("registers were written while a wgmma reads them");
      }
    }
  }
  for (int n = 0; n < first.width; ++n) started.b[n] = read_row(first.b_descriptor, n);
  warp.running.push_back(std::move(started));
}

void wait(const Lanes& lanes) {
  WarpWgmmas& warp = own_wgmmas();
  const int running_groups = operands_of<int>(lanes, 0);
  const auto must_finish = [&] {
    return !warp.running.empty() && warp.running.front().group + running_groups < warp.groups;
  };
  warp.fenced = false;
  if (!must_finish()) return;
  sleep_ns(random_bits() % 200);  // in which a stage that was freed too soon is overwritten
  drift();
  for (; must_finish(); warp.running.pop_front()) warp.running.front().finish();
}

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): the last lane writes them
void mma(bool bf16, float* sums, const uint32_t* a, uint32_t b_low, uint32_t b_high) {
  struct Operands {
    bool bf16;
    float* sums;
    const uint32_t* a;
    std::array<uint32_t, 2> b;
  } operands{bf16, sums, a, {b_low, b_high}};
  const auto instruction = [](const Lanes& lanes) {
    LaneSums all_sums;
    WarpRows all_a;
    std::array<Row, 8> all_b;
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const Operands& own = operands_of<Operands>(lanes, lane);
      all_sums[lane] = own.sums;
      put_a_fragment(all_a, lane, own.a);
      for (int half = 0; half < 2; ++half) put_pair(all_b[lane / 4], lane, half, own.b[half]);
    }
    ++controls.usage.mmas;
    multiply(operands_of<Operands>(lanes, 0).bf16, all_a, all_b.data(), 8, all_sums, true);
  };
  with_whole_warp(instruction, &operands);
}

void start_wgmma(Wgmma operands) { with_whole_warp(start, &operands); }

// These two need not stop the lanes: the wgmmas on either side of them do.
void fence_wgmmas() {
  if (place.lane() == 0 && !omits(Step::kWgmmaFence)) own_wgmmas().fenced = true;
}

void commit_wgmmas() {
  if (place.lane() == 0) ++own_wgmmas().groups;
}

void wait_for_wgmmas(int running_groups) {
  if (!omits(Step::kWgmmaWait)) with_whole_warp(wait, &running_groups);
}

void reset_wgmmas(uint32_t warps) { by_warp.assign(warps, {}); }

void check_that_no_wgmma_runs() {
  if (std::ranges::any_of(by_warp, [](const WarpWgmmas& warp) { return !warp.running.empty(); })) {
    fault("a warp ended before its wgmmas");
  }
}

}  // namespace solgemm::test::emulator
