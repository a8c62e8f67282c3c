#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "results.h"
#include "timing/timer.h"

namespace solgemm::cli {

// Times contenders on the GPU under the protocol that was asked for, as far as that is possible.
class GpuBench {
 public:
  GpuBench(const Protocol& wanted, std::span<const Case> cases, cudaStream_t stream);

  [[nodiscard]] const Protocol& protocol() const { return protocol_; }
  // Where that falls short of what was asked.
  [[nodiscard]] const std::optional<std::string>& note() const { return note_; }
  [[nodiscard]] Timer& timer() const { return *timer_; }

  // Where the tensor time is longer than the floor kernel's, it is the floor.
  [[nodiscard]] std::vector<Timing> compare(const Case& problem, const Operands& operands,
                                            std::span<const Contender> contenders) const;

  [[nodiscard]] Race tune(const Case& problem, const Operands& operands,
                          std::span<const Contender> plans) const;

 private:
  Protocol protocol_;
  std::optional<std::string> note_;
  std::unique_ptr<Timer> timer_;
};

}  // namespace solgemm::cli
