#include "output_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace solgemm::cli {

namespace fs = std::filesystem;

OutputFile::OutputFile(std::string name) : name_(std::move(name)) {
  std::error_code error;
  const fs::file_status status = fs::status(name_, error);
  if (fs::exists(status)) {
    if (!fs::is_regular_file(status)) fail("it is not a regular file");
    if (access(name_.c_str(), W_OK) != 0) fail(std::strerror(errno));
  }
  target_ = fs::weakly_canonical(name_, error);
  if (error) fail(error.message());
  if (!target_.has_filename()) fail("it is not a file's name");
  fs::remove(write_draft("\n"));
}

void OutputFile::write(std::string_view text) const {
  const fs::path draft = write_draft(text);
  std::error_code error;
  fs::rename(draft, target_, error);
  if (error) fail(error.message() + "; the text is in " + draft.string());
}

fs::path OutputFile::write_draft(std::string_view text) const {
  fs::path draft = target_;
  draft += fmt::format(".{}.tmp", getpid());
  std::FILE* file = std::fopen(draft.c_str(), "wx");
  if (file == nullptr) fail(std::strerror(errno));
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (std::fclose(file) != 0 || !written) {
    const std::string cause = std::strerror(errno);
    fs::remove(draft);
    fail(cause);
  }
  return draft;
}

void OutputFile::fail(const std::string& cause) const {
  throw std::runtime_error("cannot write " + name_ + ": " + cause);
}

}  // namespace solgemm::cli
