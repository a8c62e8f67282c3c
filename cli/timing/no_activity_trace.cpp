// For a CUDA toolkit without CUPTI.
#include <stdexcept>

#include "timing/activity_trace.h"

namespace solgemm::cli {
namespace {

[[noreturn]] void refuse() { throw std::runtime_error("this tool was built without CUPTI"); }

}  // namespace

ActivityTrace::ActivityTrace() { refuse(); }

ActivityTrace::~ActivityTrace() = default;

uint64_t ActivityTrace::now() { refuse(); }

std::vector<ActivityTrace::Span> ActivityTrace::take_spans(std::span<const Window> /*windows*/) {
  refuse();
}

}  // namespace solgemm::cli
