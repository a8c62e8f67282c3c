#pragma once

#include <stdexcept>
#include <string>

#include "solgemm/solgemm.h"

namespace solgemm::internal {

// Thrown inside the library; the C API turns it into a status and a text.
class Failure : public std::runtime_error {
 public:
  Failure(solgemm_status status, const std::string& cause)
      : std::runtime_error(cause), status_(status) {}

  [[nodiscard]] solgemm_status status() const { return status_; }

 private:
  solgemm_status status_;
};

}  // namespace solgemm::internal
