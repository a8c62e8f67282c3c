// Planning is pure host code, so every GPU's choices can be tested without that GPU.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gpu.h"
#include "problem.h"

namespace solgemm::internal {

struct Plan {
  Kernel kernel = Kernel::kPortable;
  int tile_rows = 0;    // weight rows of one CTA's tile; for SwiGLU, gate and up together
  int tile_tokens = 0;  // rows of A in that tile
  // The rest is for the tuned kernels alone.
  bool swapped = true;  // weights on the MMA's M side and tokens on its N side; else "plain"
  int stage_k = 0;      // elements of K in one stage of the ring
  int stages = 0;
  int run_stages = 1;  // stages whose weights are fetched together; a power of two
  int token_lag = 0;   // tokens are fetched this many stages later, so the ring holds fewer of them
  int cluster = 1;     // CTAs that share the operand on the MMA's N side
  int ctas = 0;
  int band_tiles = 1;   // token tiles that stay in L2 while the weights pass
  int tail_tokens = 0;  // the last wave is cut into narrower tiles of this many; 0 if it is not
  bool drains = false;  // Hopper: a stage is freed before the next is started, not after

  [[nodiscard]] constexpr int token_stages() const { return stages - token_lag; }

  bool operator==(const Plan&) const = default;
};

// The tuned kernel if the GPU has one and TMA can address the operands, else the portable kernel.
Kernel best_kernel(const Shape& shape, const Gpu& gpu);

// The default plan of a kernel. The shape has m > 0 and n > 0.
Plan choose_plan(const Shape& shape, const Gpu& gpu, Kernel kernel);

// Every plan of a kernel that is worth timing, the default first.
std::vector<Plan> candidate_plans(const Shape& shape, const Gpu& gpu, Kernel kernel);

// The candidate of that name, of any kernel that can run the shape; a kernel's name alone gives
// its default. Throws a Failure if there is none.
Plan find_plan(const Shape& shape, const Gpu& gpu, std::string_view name);

// One word with no spaces that starts with the kernel's name.
std::string plan_name(const Plan& plan);

// A few lines for people, each ending in a newline.
std::string describe_plan(const Plan& plan, const Shape& shape, const Gpu& gpu);

}  // namespace solgemm::internal
