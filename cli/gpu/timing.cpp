#include "gpu/timing.h"

#include <algorithm>
#include <numeric>

#include "gpu/fill.h"
#include "statistics.h"

namespace solgemm::cli {

DeviceOperands::DeviceOperands(const Capacity& capacity, size_t spare_elements)
    : tokens_(allocate<uint16_t>(capacity.tokens + spare_elements)),
      weights_(allocate<uint16_t>(capacity.weights + spare_elements)),
      bias_(allocate<uint16_t>(capacity.bias + spare_elements)),
      output_(allocate<uint16_t>(capacity.output + spare_elements)) {}

Operands DeviceOperands::at(const Case& problem, size_t shift) const {
  return {.tokens = tokens_.get() + shift,
          .weights = weights_.get() + shift,
          .bias = problem.epilogue == Epilogue::kBias ? bias_.get() + shift : nullptr,
          .output = output_.get() + shift};
}

Operands DeviceOperands::generate(const Case& problem, cudaStream_t stream) const {
  fill_normal(tokens_.get(), problem.m * problem.k, problem.dtype, kTokenValues, stream);
  fill_normal(weights_.get(), problem.n * problem.k, problem.dtype, weight_values(problem), stream);
  if (problem.epilogue == Epilogue::kBias) {
    fill_normal(bias_.get(), problem.n, problem.dtype, kBiasValues, stream);
  }
  return at(problem, 0);
}

Operands DeviceOperands::copy(const Case& problem, const Operands& source, size_t shift,
                              cudaStream_t stream) const {
  const auto copy_input = [&](const DeviceArray<uint16_t>& to, const uint16_t* from, size_t count) {
    check_cuda(cudaMemcpyAsync(to.get() + shift, from, count * sizeof(uint16_t),
                               cudaMemcpyDeviceToDevice, stream),
               "moving an input");
  };
  copy_input(tokens_, source.tokens, problem.m * problem.k);
  copy_input(weights_, source.weights, problem.n * problem.k);
  if (source.bias != nullptr) copy_input(bias_, source.bias, problem.n);
  fill_zero(output_.get() + shift, problem.m * problem.columns() * sizeof(uint16_t), stream);
  return at(problem, shift);
}

std::vector<Timing> Timer::time(const Case& problem, const Operands& operands,
                                std::span<const Contender> contenders, Repeats repeats) {
  std::vector<Turn> turns;
  for (int iteration = 0; iteration < repeats.warmups + repeats.iterations; ++iteration) {
    for (size_t place = 0; place < contenders.size(); ++place) {
      turns.push_back(
          {.contender = (iteration + place) % contenders.size(), .iteration = iteration});
    }
  }
  std::vector<Sample> samples = sample(problem, operands, contenders, turns);

  std::vector<Timing> timings(contenders.size());
  for (size_t i = repeats.warmups * contenders.size(); i < turns.size(); ++i) {
    Timing& timing = timings[turns[i].contender];
    timing.samples_us.push_back(samples[i].microseconds);
    timing.kernels = std::move(samples[i].activities);
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    timings[i].name = contenders[i].name;
    timings[i].median_us = median(timings[i].samples_us);
  }
  return timings;
}

Race race(Timer& timer, const Case& problem, const Operands& operands,
          std::span<const Contender> contenders, Repeats heats, Repeats final) {
  constexpr size_t kFinalists = 4;
  Race result;
  result.heats = timer.time(problem, operands, contenders, heats);

  std::vector<size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order.begin() + 1, order.end(), {},
                    [&](size_t i) { return result.heats[i].median_us; });
  std::vector<Contender> finalists(std::min(order.size(), kFinalists));
  for (size_t i = 0; i < finalists.size(); ++i) finalists[i] = contenders[order[i]];
  result.final = timer.time(problem, operands, finalists, final);
  return result;
}

}  // namespace solgemm::cli
