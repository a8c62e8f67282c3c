// Memory that is on the host or on the GPU, as the back end under test needs it.
#pragma once

#include <cstdint>
#include <memory>

#include "solgemm/solgemm.h"

namespace solgemm::test {

// Each operation waits for all work on the GPU, before and after.
class Memory {
 public:
  explicit Memory(solgemm_backend backend) : backend_(backend) {}

  [[nodiscard]] solgemm_backend backend() const { return backend_; }

  // Aligned to 16 bytes, and untouched, so a huge block costs the host only what is used of it.
  [[nodiscard]] std::shared_ptr<uint16_t> allocate(int64_t elements) const;

  // Either side may be on the host.
  void copy(uint16_t* target, const uint16_t* source, int64_t elements) const;

  void fill_with_nan(uint16_t* target, int64_t elements) const;

  [[nodiscard]] bool equal(const uint16_t* x, const uint16_t* y, int64_t elements) const;

 private:
  solgemm_backend backend_;
};

}  // namespace solgemm::test
