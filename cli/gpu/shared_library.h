#pragma once

#include <string>

namespace solgemm::cli {

// One of NVIDIA's libraries, loaded when first needed so that the tool starts without it. It is
// never unloaded: CUDA's libraries leave callbacks and exit handlers behind.
class SharedLibrary {
 public:
  // Looks where the system does, then in the CUDA toolkit's usual folders. Throws if it fails.
  explicit SharedLibrary(std::string file_name);

  template <typename Function>
  [[nodiscard]] Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  [[nodiscard]] void* symbol(const char* name) const;

  std::string file_name_;
  void* handle_ = nullptr;
};

}  // namespace solgemm::cli

// Declares a member with the name and type of a function in the header of `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define SOLGEMM_IMPORT(name) decltype(::name)* name = library.function<decltype(::name)>(#name)
