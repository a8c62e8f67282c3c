#include "gpu/card.h"

#include <fmt/core.h>

#include <array>
#include <stdexcept>
#include <utility>

#include "gpu/resources.h"
#include "gpu/shared_library.h"

namespace solgemm::cli {
namespace {

// NVML's own values: not every toolkit ships its header.
constexpr int kNvmlSuccess = 0;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;

cudaDeviceProp properties() {
  int device = 0;
  cudaDeviceProp result{};
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  check_cuda(cudaGetDeviceProperties(&result, device), "asking what the GPU is");
  return result;
}

}  // namespace

struct Card::Nvml {
  Nvml() {
    const cudaDeviceProp card = properties();
    const std::string bus_id =
        fmt::format("{:08x}:{:02x}:{:02x}.0", card.pciDomainID, card.pciBusID, card.pciDeviceID);
    if (!call("nvmlInit_v2") ||
        !call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &device)) {
      throw std::runtime_error("NVML does not know this GPU");
    }
  }

  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    return library.function<int(Arguments...)>(name)(arguments...) == kNvmlSuccess;
  }

  template <typename... Arguments>
  std::optional<int> read(const char* name, Arguments... arguments) const {
    unsigned value = 0;
    if (!call(name, device, arguments..., &value)) return std::nullopt;
    return static_cast<int>(value);
  }

  void describe(GpuFacts& facts) const {
    std::array<char, 80> driver{};
    if (call("nvmlSystemGetDriverVersion", driver.data(), static_cast<unsigned>(driver.size()))) {
      facts.driver = driver.data();
    }
    facts.max_sm_clock_mhz = read("nvmlDeviceGetMaxClockInfo", kSmClock);
    facts.memory_clock_mhz = read("nvmlDeviceGetClockInfo", kMemoryClock);
    if (const auto milliwatts = read("nvmlDeviceGetEnforcedPowerLimit")) {
      facts.power_limit_w = *milliwatts / 1000;
    }
  }

  SharedLibrary library{"libnvidia-ml.so.1"};
  void* device = nullptr;
};

Card::Card() {
  try {
    nvml_ = std::make_unique<Nvml>();
  } catch (const std::runtime_error&) {
    nvml_ = nullptr;
  }
}

Card::~Card() = default;

Device Card::describe(const internal::Gpu& gpu, std::string cublas_version) const {
  const cudaDeviceProp card = properties();
  GpuFacts facts;
  facts.compute_capability = gpu.compute_capability;
  facts.sm_count = gpu.sm_count;
  facts.l2_bytes = card.l2CacheSize;
  facts.memory_bytes = static_cast<int64_t>(card.totalGlobalMem);
  facts.cuda_runtime = fmt::format("{}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  facts.cublas = std::move(cublas_version);
  if (nvml_) nvml_->describe(facts);
  return {.name = card.name, .gpu = facts};
}

std::optional<int> Card::sm_clock_mhz() const {
  return nvml_ ? nvml_->read("nvmlDeviceGetClockInfo", kSmClock) : std::nullopt;
}

}  // namespace solgemm::cli
