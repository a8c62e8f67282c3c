// The fitted constants of the Hopper model. fitted.h has their values, and docs/planner.md says how
// they are fitted. Times are in clocks of 1.75 GHz, and a line is 128 bytes.
#pragma once

namespace solgemm::internal::hopper {

struct Constants {
  // DRAM's time. All but the first are shares by which something adds to the bytes read.
  double dram_slowness;          // a byte's time, over that at the peak rate
  double short_runs;             // dense weights are fetched one box of a row at a time
  double reread_per_gpc;         // for each further GPC that reads a line
  double reread_per_band;        // a later band reads weights that have left L2
  double reread_if_band_split;   // the readers of some weights run in different waves
  double ragged_reread_per_box;  // a line that two boxes share is evicted, as its readers drift
  double packed_regions;         // several waves read packed weights, so not in one region of DRAM
  double uneven_if_idle;         // SMs without a CTA leave the others unequal shares of DRAM
  double uneven_if_lone;         // lone CTAs do not advance together, as pairs do
  double padding;                // boxes past K hold stages, and read nothing

  // An SM's time for one box is the largest of six limits.
  double mma_slowness;             // tensor cores: their time, over the nominal one
  double shared_per_line;          // shared memory: for each line that the MMAs read
  double shared_per_decode;        // and for decoding 64 rows
  double issue_per_consumer;       // instructions: a consumer's MMAs
  double issue_per_stage;          // a stage's barriers and copies
  double issue_per_copy;           // each further copy of a stage
  double issue_per_decode;         // a warp's decoding of 8 rows
  double issue_per_ragged_token;   // a token whose row starts inside a line
  double tma_per_split_line;       // TMA: a line that starts inside a sector
  double tma_per_busy_split_line;  // and more of that while every SM fetches such lines
  double l2_per_line;              // L2: a line that an SM fetches, while every SM does
  double l2_per_gpc_line;          // a line that enters a GPC
  double l2_per_gpc_line_and_box;  // and more of that as its readers drift apart along K
  double latency_of_busy_dram;     // latency, which the stages in flight share: a copy's
  double latency_per_line;         // and for each line of its stage
  double first_fill_hidden;        // the share of the pipeline's first fill that no one waits for

  // Added to a box, whichever limit it has.
  double pair_per_box;         // the CTAs of a pair wait for each other
  double decode_per_group;     // decoding holds up the MMAs
  double full_gpc_per_line;    // clusters that split K take all of a GPC's SMs
  double ragged_per_gpc_line;  // a ragged line enters the GPC of lone CTAs twice

  // Of a tile.
  double per_tile;                // the pipeline empties and the accumulators are rounded
  double tile_per_width;          // for each unit of the MMA's width
  double plain_tile_per_width;    // and more of that in the plain form
  double swapped_gate_per_width;  // more under a gate in the swapped form, for each 64 rows
  double tail_saving;             // the share of its missing tokens' time that a tail saves

  // The time that the power limit allows for a box.
  double power_of_mma;        // over the tensor cores' nominal time
  double power_per_line;      // that an SM fetches
  double power_per_gpc_line;  // that enters a GPC
  double power_free_clocks;   // a call much shorter than this ends before the clock falls

  // The start and the end, which nothing hides.
  double start;                 // of any kernel
  double start_of_every_sm;     // more, if every SM has a CTA
  double start_of_pair;         // a cluster's first barrier
  double start_of_decoding;     // the first masks are read
  double start_per_stage;       // a stage's barriers are set up
  double start_per_line;        // the first stage arrives
  double start_unprefetched;    // DRAM idles until the first copy
  double last_store_per_width;  // of each block of 64 rows
  double last_store_per_line;   // while every SM stores
  double exchange_per_split;    // a cluster that splits K waits for its CTAs
  double exchange_per_packet;   // and adds their sums
};

}  // namespace solgemm::internal::hopper
