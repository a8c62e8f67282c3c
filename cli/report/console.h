// Standard output carries results, so losing it is an error. Losing standard error is not.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "cases/case.h"

namespace solgemm::cli {

// Makes a write to a closed stream or past a size limit fail, where it would have killed the
// process or landed in another file.
void guard_streams();

// Throws if it fails.
void print(const std::string& text);

// One line on standard error, whatever the cause quotes.
void complain(std::string_view cause);

// One line on a terminal's standard error, replaced for each case. In a log, a line now and then.
class Progress {
 public:
  void show(size_t done, size_t total, const Case& problem);
  static void clear();

 private:
  std::chrono::steady_clock::time_point next_log_;
};

}  // namespace solgemm::cli
