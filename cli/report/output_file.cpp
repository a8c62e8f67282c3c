#include "report/output_file.h"

#include <fmt/core.h>
#include <sys/stat.h>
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
  } else if (status.type() != fs::file_type::not_found) {
    fail(error.message());  // such as a loop of links
  }
  // weakly_canonical alone would stop at a link to a file that does not exist yet.
  for (target_ = name_; fs::is_symlink(target_, error);) {
    target_ = target_.parent_path() / fs::read_symlink(target_);
  }
  target_ = fs::weakly_canonical(target_, error);
  if (error) fail(error.message());
  if (!target_.has_filename()) fail("it is not a file's name");
  fs::remove(write_draft("\n"));
}

OutputFile OutputFile::at_a_free_name(const fs::path& wanted, std::string_view tag) {
  fs::path path = wanted;
  for (int attempt = 1; fs::exists(fs::symlink_status(path)); ++attempt) {
    const std::string number = attempt == 1 ? "" : fmt::format("-{}", attempt);
    path.replace_filename(
        fmt::format("{}.{}{}{}", wanted.stem().string(), tag, number, wanted.extension().string()));
  }
  return OutputFile(path);
}

void OutputFile::write(std::string_view text) const {
  const fs::path draft = write_draft(text);
  std::error_code error;
  fs::rename(draft, target_, error);
  if (error) {
    fs::remove(draft);
    fail(error.message());
  }
}

fs::path OutputFile::write_draft(std::string_view text) const {
  fs::path draft = target_.parent_path() / fmt::format(".solgemm-{}.tmp", getpid());
  std::FILE* file = std::fopen(draft.c_str(), "wx");
  if (file == nullptr) fail(std::strerror(errno));
  if (struct stat old{}; stat(target_.c_str(), &old) == 0)
    fchmod(fileno(file), old.st_mode & ACCESSPERMS);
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
