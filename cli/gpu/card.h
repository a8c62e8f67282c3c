#pragma once

#include <memory>
#include <optional>

#include "gpu.h"
#include "results.h"

namespace solgemm::cli {

// Facts about the current GPU. Those that need NVML are left out where it is missing.
class Card {
 public:
  Card();
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card();

  [[nodiscard]] Device describe(const internal::Gpu& gpu, std::string cublas_version) const;
  [[nodiscard]] std::optional<int> sm_clock_mhz() const;

 private:
  struct Nvml;
  std::unique_ptr<Nvml> nvml_;
};

}  // namespace solgemm::cli
