#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace solgemm::cli {

// A file that is written whole or not at all.
class OutputFile {
 public:
  // Throws now if it could not be written later. Changes nothing.
  explicit OutputFile(std::string name);

  void write(std::string_view text) const;

 private:
  // Writes a new file beside the target, and returns its path.
  [[nodiscard]] std::filesystem::path write_draft(std::string_view text) const;
  [[noreturn]] void fail(const std::string& cause) const;

  std::string name_;
  std::filesystem::path target_;  // with links followed, so that they survive
};

}  // namespace solgemm::cli
