#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace solgemm::cli {

// A file that is written whole or not at all. A link to it survives, and so does its mode.
class OutputFile {
 public:
  // Throws now if it could not be written later. Changes nothing.
  explicit OutputFile(std::string name);

  // At `wanted` if nothing is there; else at run.TAG.json, run.TAG-2.json and so on.
  static OutputFile at_a_free_name(const std::filesystem::path& wanted, std::string_view tag);

  [[nodiscard]] const std::string& name() const { return name_; }

  void write(std::string_view text) const;

 private:
  // Writes a new file beside the target, and returns its path.
  [[nodiscard]] std::filesystem::path write_draft(std::string_view text) const;
  [[noreturn]] void fail(const std::string& cause) const;

  std::string name_;
  std::filesystem::path target_;  // with links followed
};

}  // namespace solgemm::cli
