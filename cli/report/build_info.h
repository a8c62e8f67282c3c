#pragma once

#include <string_view>

namespace solgemm::cli {

struct BuildInfo {
  std::string_view commit;  // empty outside a git checkout
  bool dirty;               // whether the checkout differed from that commit
};

BuildInfo build_info();

}  // namespace solgemm::cli
