#pragma once

#include <string_view>

namespace solgemm::cli {

// Whether a definition's Python `run(a, b)` does nothing but multiply one of its arguments by the
// other's transpose, in one of PyTorch's usual spellings. The code is read, never run.
bool is_plain_product(std::string_view python, bool tokens_first);

}  // namespace solgemm::cli
