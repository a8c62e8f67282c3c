// Hopper's warpgroup MMA.
#pragma once

#include <cstdint>

#include "kernels/ptx/numbers.cuh"

namespace solgemm::internal::ptx {

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until no more than this many committed groups are still running.
template <int kRunning>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

// accumulators = (accumulate ? accumulators : 0) + [64, 16] rows * [width, 16] columns transposed.
// The width is twice the number of accumulators, and asm needs each of them spelt out, so there is
// an overload a width.

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SOLGEMM_REGS_8(F, N) F(3) N(4) N(5) N(6)
#define SOLGEMM_REGS_16(F, N) SOLGEMM_REGS_8(F, N) N(7) N(8) N(9) N(10)
#define SOLGEMM_REGS_24(F, N) SOLGEMM_REGS_16(F, N) N(11) N(12) N(13) N(14)
#define SOLGEMM_REGS_32(F, N) SOLGEMM_REGS_24(F, N) N(15) N(16) N(17) N(18)
#define SOLGEMM_REGS_40(F, N) SOLGEMM_REGS_32(F, N) N(19) N(20) N(21) N(22)
#define SOLGEMM_REGS_48(F, N) SOLGEMM_REGS_40(F, N) N(23) N(24) N(25) N(26)
#define SOLGEMM_REGS_56(F, N) SOLGEMM_REGS_48(F, N) N(27) N(28) N(29) N(30)
#define SOLGEMM_REGS_64(F, N) SOLGEMM_REGS_56(F, N) N(31) N(32) N(33) N(34)
#define SOLGEMM_REGS_72(F, N) SOLGEMM_REGS_64(F, N) N(35) N(36) N(37) N(38)
#define SOLGEMM_REGS_80(F, N) SOLGEMM_REGS_72(F, N) N(39) N(40) N(41) N(42)
#define SOLGEMM_REGS_88(F, N) SOLGEMM_REGS_80(F, N) N(43) N(44) N(45) N(46)
#define SOLGEMM_REGS_96(F, N) SOLGEMM_REGS_88(F, N) N(47) N(48) N(49) N(50)
#define SOLGEMM_REGS_104(F, N) SOLGEMM_REGS_96(F, N) N(51) N(52) N(53) N(54)
#define SOLGEMM_REGS_112(F, N) SOLGEMM_REGS_104(F, N) N(55) N(56) N(57) N(58)
#define SOLGEMM_REGS_120(F, N) SOLGEMM_REGS_112(F, N) N(59) N(60) N(61) N(62)
#define SOLGEMM_REGS_128(F, N) SOLGEMM_REGS_120(F, N) N(63) N(64) N(65) N(66)
#define SOLGEMM_REGS_136(F, N) SOLGEMM_REGS_128(F, N) N(67) N(68) N(69) N(70)
#define SOLGEMM_REGS_144(F, N) SOLGEMM_REGS_136(F, N) N(71) N(72) N(73) N(74)
#define SOLGEMM_REGS_152(F, N) SOLGEMM_REGS_144(F, N) N(75) N(76) N(77) N(78)
#define SOLGEMM_REGS_160(F, N) SOLGEMM_REGS_152(F, N) N(79) N(80) N(81) N(82)
#define SOLGEMM_REGS_168(F, N) SOLGEMM_REGS_160(F, N) N(83) N(84) N(85) N(86)
#define SOLGEMM_REGS_176(F, N) SOLGEMM_REGS_168(F, N) N(87) N(88) N(89) N(90)
#define SOLGEMM_REGS_184(F, N) SOLGEMM_REGS_176(F, N) N(91) N(92) N(93) N(94)
#define SOLGEMM_REGS_192(F, N) SOLGEMM_REGS_184(F, N) N(95) N(96) N(97) N(98)
#define SOLGEMM_REGS_200(F, N) SOLGEMM_REGS_192(F, N) N(99) N(100) N(101) N(102)
#define SOLGEMM_REGS_208(F, N) SOLGEMM_REGS_200(F, N) N(103) N(104) N(105) N(106)
#define SOLGEMM_REGS_216(F, N) SOLGEMM_REGS_208(F, N) N(107) N(108) N(109) N(110)
#define SOLGEMM_REGS_224(F, N) SOLGEMM_REGS_216(F, N) N(111) N(112) N(113) N(114)
#define SOLGEMM_REGS_232(F, N) SOLGEMM_REGS_224(F, N) N(115) N(116) N(117) N(118)
#define SOLGEMM_REGS_240(F, N) SOLGEMM_REGS_232(F, N) N(119) N(120) N(121) N(122)
#define SOLGEMM_REGS_248(F, N) SOLGEMM_REGS_240(F, N) N(123) N(124) N(125) N(126)
#define SOLGEMM_REGS_256(F, N) SOLGEMM_REGS_248(F, N) N(127) N(128) N(129) N(130)

#define SOLGEMM_FIRST_NAME(i) "%" #i
#define SOLGEMM_NEXT_NAME(i) ", %" #i
#define SOLGEMM_OPERAND(i) , "+f"(accum[i - 3])

// The three inputs are listed as outputs so that their numbers do not depend on the width.
#define SOLGEMM_WGMMA_ASM(width, type)                                            \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"                          \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
               " {" SOLGEMM_REGS_##width(SOLGEMM_FIRST_NAME, SOLGEMM_NEXT_NAME)   \
               "}, %0, %1, p, 1, 1, 0, 0; }"                                      \
               : "+l"(rows), "+l"(columns), "+r"(accumulate)                      \
                 SOLGEMM_REGS_##width(SOLGEMM_OPERAND, SOLGEMM_OPERAND))

// The same with the rows in registers, as an A fragment. a0 to a3 are its operands' numbers.
#define SOLGEMM_WGMMA_FRAGMENT_ASM(width, a0, a1, a2, a3)                            \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.bf16.bf16"         \
               " {" SOLGEMM_REGS_##width(SOLGEMM_FIRST_NAME, SOLGEMM_NEXT_NAME)      \
               "}, {%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %1, p, 1, 1, 0; }"      \
               : "=l"(unused), "+l"(columns), "+r"(accumulate)                       \
                 SOLGEMM_REGS_##width(SOLGEMM_OPERAND, SOLGEMM_OPERAND)              \
               : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]))

#define SOLGEMM_WGMMA(width, a0, a1, a2, a3)                                                    \
  template <typename Element>                                                                   \
  __device__ void wgmma(float (&accum)[width / 2], uint64_t rows, uint64_t columns, int accumulate) { \
    if constexpr (kIsBf16<Element>) SOLGEMM_WGMMA_ASM(width, "bf16");                           \
    else SOLGEMM_WGMMA_ASM(width, "f16");                                                       \
  }                                                                                             \
  __device__ inline void wgmma_bf16(float (&accum)[width / 2], const uint32_t (&rows)[4],        \
                                    uint64_t columns, int accumulate) {                         \
    [[maybe_unused]] uint64_t unused = 0;                                                       \
    SOLGEMM_WGMMA_FRAGMENT_ASM(width, a0, a1, a2, a3);                                          \
  }

SOLGEMM_WGMMA(8, 7, 8, 9, 10) SOLGEMM_WGMMA(16, 11, 12, 13, 14)
SOLGEMM_WGMMA(24, 15, 16, 17, 18) SOLGEMM_WGMMA(32, 19, 20, 21, 22)
SOLGEMM_WGMMA(40, 23, 24, 25, 26) SOLGEMM_WGMMA(48, 27, 28, 29, 30)
SOLGEMM_WGMMA(56, 31, 32, 33, 34) SOLGEMM_WGMMA(64, 35, 36, 37, 38)
SOLGEMM_WGMMA(72, 39, 40, 41, 42) SOLGEMM_WGMMA(80, 43, 44, 45, 46)
SOLGEMM_WGMMA(88, 47, 48, 49, 50) SOLGEMM_WGMMA(96, 51, 52, 53, 54)
SOLGEMM_WGMMA(104, 55, 56, 57, 58) SOLGEMM_WGMMA(112, 59, 60, 61, 62)
SOLGEMM_WGMMA(120, 63, 64, 65, 66) SOLGEMM_WGMMA(128, 67, 68, 69, 70)
SOLGEMM_WGMMA(136, 71, 72, 73, 74) SOLGEMM_WGMMA(144, 75, 76, 77, 78)
SOLGEMM_WGMMA(152, 79, 80, 81, 82) SOLGEMM_WGMMA(160, 83, 84, 85, 86)
SOLGEMM_WGMMA(168, 87, 88, 89, 90) SOLGEMM_WGMMA(176, 91, 92, 93, 94)
SOLGEMM_WGMMA(184, 95, 96, 97, 98) SOLGEMM_WGMMA(192, 99, 100, 101, 102)
SOLGEMM_WGMMA(200, 103, 104, 105, 106) SOLGEMM_WGMMA(208, 107, 108, 109, 110)
SOLGEMM_WGMMA(216, 111, 112, 113, 114) SOLGEMM_WGMMA(224, 115, 116, 117, 118)
SOLGEMM_WGMMA(232, 119, 120, 121, 122) SOLGEMM_WGMMA(240, 123, 124, 125, 126)
SOLGEMM_WGMMA(248, 127, 128, 129, 130) SOLGEMM_WGMMA(256, 131, 132, 133, 134)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

}  // namespace solgemm::internal::ptx
