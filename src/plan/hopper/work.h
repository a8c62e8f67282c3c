// What a plan makes of a call: the counts that cost.h prices. Nothing here is fitted.
//
// Traffic depends on where the CTAs that share an operand run. Lone CTAs fill one GPC after
// another, and clusters are dealt to the GPCs in turn.
#pragma once

#include "plan/geometry.h"

namespace solgemm::internal::hopper {

inline constexpr double kClocksPerNs = 1.75;

// Of one operand. Lines are of 128 bytes, and counted for one box of K.
struct Traffic {
  double bytes;             // of the whole matrix
  double tile_lines;        // that a CTA receives
  double fetched_lines;     // that it asks for itself
  double gpc_lines;         // the different ones that a GPC reads, for each of its SMs
  double other_gpcs;        // that read a line, besides the first
  double streamed_rereads;  // the share of reads that need an evict_first line to have stayed in L2
  bool is_ragged;           // its rows start inside lines, if they follow one another with no gap
};

struct Work {
  ByOperand<Traffic> traffic;
  double dram_bytes_per_clock;
  bool decodes;  // the weights are not dense
  bool rows_split_sectors;

  // The schedule.
  double waves;
  double tail_narrowing;  // the share of a tile's tokens that the last wave's tiles lack
  double busy_share;      // of the GPU's SMs, on average
  double uneven_share;    // of the SMs, that have no CTA and so leave others a larger share of DRAM
  double weight_rereads;  // by later bands, that miss L2
  bool waves_split_bands;  // so that the readers of some weights run in different waves
  bool is_lone;
  bool is_pair;
  bool fills_a_gpc;    // with clusters that split K
  int cluster_splits;  // 0 unless a cluster splits K

  // A tile.
  double boxes;          // with the padding
  double padding_share;  // of those, past K
  double tensor_clocks;  // for a box, at the nominal rate
  int consumers;
  int blocks;  // of each consumer
  int width;
  bool is_plain;
  bool is_gated;
  int decoded_groups;   // by each warp, for a box
  double stored_lines;  // of C; counted twice if two tiles share its sectors
  double packets;       // of sums, that a cluster exchanges

  // The pipeline.
  int stage_boxes;
  int run_boxes;
  int stages;
  double stages_in_flight;
  double extra_copies;        // for each box, where the weights must be fetched box by box
  double unprefetched_share;  // of the first lines, that the kernel's first instructions leave out
};

double tensor_clocks_per_box(const Plan& plan, const Gpu& gpu);

Work work_of(const Plan& plan, const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal::hopper
