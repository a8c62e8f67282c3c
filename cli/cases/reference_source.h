#pragma once

#include <string>

namespace solgemm::cli {

// Whether a definition's Python `run` does nothing but multiply the argument named `tokens` by the
// transpose of `weights`, in one of PyTorch's usual spellings. The code is read, never run.
bool is_plain_product(const std::string& python, const std::string& tokens,
                      const std::string& weights);

}  // namespace solgemm::cli
