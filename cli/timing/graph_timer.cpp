#include <algorithm>

#include "timing/timer.h"

namespace solgemm::cli {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// From one weight to the next, in elements: aligned as an allocation of its own would be.
int64_t weight_pitch(const Case& problem) {
  constexpr int64_t kAlignment = 256;
  return ((problem.weight_rows() * problem.k) + kAlignment - 1) / kAlignment * kAlignment;
}

// Enough that a weight has left L2 when its turn comes again.
int64_t weight_count(const Case& problem) {
  const int64_t l2_elements = device_attribute(cudaDevAttrL2CacheSize) / 2;
  return std::clamp<int64_t>(8 * l2_elements / weight_pitch(problem), 8, 256);
}

size_t most_weight_elements(std::span<const Case> cases) {
  size_t most = 0;
  for (const Case& problem : cases) {
    most = std::max<size_t>(most, weight_count(problem) * weight_pitch(problem));
  }
  return most;
}

GraphExec capture(const Launch& launch, std::span<const Operands> calls, cudaStream_t stream) {
  launch(calls.front(), stream);  // a library may set itself up on a first call
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a graph");
  for (const Operands& call : calls) launch(call, stream);
  cudaGraph_t captured = nullptr;
  check_cuda(cudaStreamEndCapture(stream, &captured), "capturing a graph");
  const Graph graph(captured);
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiate(&executable, graph.get(), 0), "instantiating a graph");
  return GraphExec(executable);
}

}  // namespace

GraphTimer::GraphTimer(std::span<const Case> cases, cudaStream_t stream)
    : stream_(stream), weights_(allocate<uint16_t>(most_weight_elements(cases))) {}

std::vector<Timer::Sample> GraphTimer::sample(const Case& problem, const Operands& operands,
                                              std::span<const Contender> contenders,
                                              std::span<const Turn> turns) {
  std::vector<Operands> calls(weight_count(problem), operands);
  std::vector<GrowingBuffer> packed(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    uint16_t* weights = weights_.get() + (i * weight_pitch(problem));
    calls[i] = with_new_weights(operands, problem, i, weights, packed[i], stream_);
  }
  std::vector<GraphExec> graphs;
  for (const Contender& contender : contenders) {
    graphs.push_back(capture(contender.launch, calls, stream_));
  }

  // Nothing waits between replays, so the host runs ahead and its launch time is not counted.
  std::vector<Event> marks(turns.size() + 1);
  std::ranges::generate(marks, make_event);
  record(marks.front(), stream_);
  for (size_t i = 0; i < turns.size(); ++i) {
    check_cuda(cudaGraphLaunch(graphs[turns[i].contender].get(), stream_), "replaying a graph");
    record(marks[i + 1], stream_);
  }
  synchronize(stream_);

  std::vector<Sample> samples(turns.size());
  for (size_t i = 0; i < turns.size(); ++i) {
    samples[i].microseconds =
        microseconds_between(marks[i], marks[i + 1]) / static_cast<double>(calls.size());
  }
  return samples;
}

}  // namespace solgemm::cli
