#include "report/console.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <cstdio>
#include <stdexcept>

namespace solgemm::cli {
namespace {

bool is_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace

void guard_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);  // takes the lowest free number
  }
}

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

void complain(std::string_view cause) {
  std::string line(cause);
  std::ranges::replace_if(
      line, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
  Progress::clear();
  std::fprintf(stderr, "solgemm: %s\n", line.c_str());
}

void Progress::show(size_t done, size_t total, const Case& problem) {
  constexpr std::chrono::seconds kLogPeriod{5};
  const auto now = std::chrono::steady_clock::now();
  if (!is_terminal() && now < next_log_) return;
  next_log_ = now + kLogPeriod;
  std::fprintf(stderr, "[%zu/%zu] M=%s %s%s", done + 1, total, std::to_string(problem.m).c_str(),
               layer_name(problem).c_str(), is_terminal() ? "" : "\n");
}

void Progress::clear() {
  if (is_terminal()) std::fputs("\r\033[K", stderr);
}

}  // namespace solgemm::cli
