#include "timing/activity_trace.h"

#include <cupti_activity.h>
#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "gpu/shared_library.h"

namespace solgemm::cli {
namespace {

constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER,
                            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                            CUPTI_ACTIVITY_KIND_MEMSET};
constexpr size_t kBufferBytes = size_t{8} << 20;

struct Activity {
  uint32_t call = 0;  // the API call that launched it
  uint64_t start = 0;
  uint64_t end = 0;
  std::string name;
};

struct Records {
  std::map<uint32_t, uint64_t> call_times;
  std::vector<Activity> activities;
};

struct Cupti {
  SharedLibrary library{"libcupti.so.13"};
  SOLGEMM_IMPORT(cuptiActivityRegisterCallbacks);
  SOLGEMM_IMPORT(cuptiActivityEnable);
  SOLGEMM_IMPORT(cuptiActivityDisable);
  SOLGEMM_IMPORT(cuptiActivityFlushAll);
  SOLGEMM_IMPORT(cuptiActivityGetNextRecord);
  SOLGEMM_IMPORT(cuptiGetTimestamp);
  SOLGEMM_IMPORT(cuptiGetResultString);

  std::mutex mutex;  // CUPTI delivers buffers on a thread of its own too
  Records records;
};

// Never destroyed, since CUPTI may call back while the process exits.
Cupti& cupti() {
  static auto& instance = *new Cupti;
  return instance;
}

void check(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* cause = "an unknown error";
  cupti().cuptiGetResultString(result, &cause);
  throw std::runtime_error(fmt::format("CUPTI answered {}", cause));
}

template <typename Record>
Activity activity_of(const CUpti_Activity* record, const char* name) {
  const auto* typed = reinterpret_cast<const Record*>(record);
  return {.call = typed->correlationId, .start = typed->start, .end = typed->end, .name = name};
}

void keep(const CUpti_Activity* record, Records& records) {
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const char* name = reinterpret_cast<const CUpti_ActivityKernel10*>(record)->name;
    records.activities.push_back(
        activity_of<CUpti_ActivityKernel10>(record, name != nullptr ? name : "kernel"));
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    records.activities.push_back(activity_of<CUpti_ActivityMemcpy6>(record, "Memcpy"));
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    records.activities.push_back(activity_of<CUpti_ActivityMemset4>(record, "Memset"));
  } else if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME ||
             record->kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    const auto* call = reinterpret_cast<const CUpti_ActivityAPI*>(record);
    records.call_times[call->correlationId] = call->start;
  }
}

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = new uint8_t[kBufferBytes];
  *size = kBufferBytes;
  *most_records = 0;
}

void CUPTIAPI read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                          size_t /*size*/, size_t used) {
  const std::scoped_lock lock(cupti().mutex);
  CUpti_Activity* record = nullptr;
  while (cupti().cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    keep(record, cupti().records);
  }
  delete[] buffer;
}

Records take_records() {
  check(cupti().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const std::scoped_lock lock(cupti().mutex);
  return std::exchange(cupti().records, {});
}

void stop_tracing() {
  for (const CUpti_ActivityKind kind : kKinds) cupti().cuptiActivityDisable(kind);
  cupti().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                             : nullptr,
      std::free);
  return text ? text.get() : name;
}

ActivityTrace::Span span_of(std::vector<Activity> activities) {
  std::ranges::sort(activities, {}, &Activity::start);
  if (activities.empty() || activities.front().start == 0) {
    throw std::runtime_error("CUPTI recorded no GPU activity for a call");
  }
  ActivityTrace::Span span;
  uint64_t end = 0;
  for (const Activity& activity : activities) {
    end = std::max(end, activity.end);
    span.activities.push_back(demangled(activity.name));
  }
  span.microseconds = static_cast<double>(end - activities.front().start) / 1e3;
  return span;
}

}  // namespace

ActivityTrace::ActivityTrace() {
  check(cupti().cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
  for (const CUpti_ActivityKind kind : kKinds) {
    const CUptiResult result = cupti().cuptiActivityEnable(kind);
    if (result != CUPTI_SUCCESS) stop_tracing();
    check(result);
  }
}

ActivityTrace::~ActivityTrace() { stop_tracing(); }

uint64_t ActivityTrace::now() {
  uint64_t time = 0;
  check(cupti().cuptiGetTimestamp(&time));
  return time;
}

std::vector<ActivityTrace::Span> ActivityTrace::take_spans(std::span<const Window> windows) {
  Records records = take_records();
  std::vector<std::vector<Activity>> launched(windows.size());
  for (Activity& activity : records.activities) {
    const uint64_t called = records.call_times[activity.call];
    const auto window = std::ranges::lower_bound(windows, called, {}, &Window::end);
    if (window != windows.end() && window->begin <= called) {
      launched[window - windows.begin()].push_back(std::move(activity));
    }
  }
  std::vector<Span> spans(windows.size());
  std::ranges::transform(launched, spans.begin(), span_of);
  return spans;
}

}  // namespace solgemm::cli
