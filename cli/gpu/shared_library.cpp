#include "gpu/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace solgemm::cli {

SharedLibrary::SharedLibrary(std::string file_name) : file_name_(std::move(file_name)) {
  for (const char* folder : {"", SOLGEMM_CUDA_LIBRARY_DIR "/", SOLGEMM_CUPTI_LIBRARY_DIR "/",
                             "/usr/local/cuda/lib64/", "/usr/local/cuda/extras/CUPTI/lib64/"}) {
    handle_ = dlopen((folder + file_name_).c_str(), RTLD_LAZY);
    if (handle_ != nullptr) return;
  }
  throw std::runtime_error(
      fmt::format("cannot load {}: add its folder to LD_LIBRARY_PATH", file_name_));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw std::runtime_error(fmt::format("{} lacks {}", file_name_, name));
  return address;
}

}  // namespace solgemm::cli
