// Faults of streams, graphs, threads and devices.
#include <cmath>
#include <cstdlib>
#include <future>
#include <iostream>
#include <memory>

#include "solgemm/solgemm.hpp"
#include "support/checks.h"
#include "support/device.h"

namespace solgemm::test {
namespace {

using Streams = BackendTest;
using Stream = std::shared_ptr<CUstream_st>;
using Graph = std::shared_ptr<CUgraphExec_st>;

constexpr Case kLayer{.m = 72, .n = 4096, .k = 512, .with_bias = true};

Stream new_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

void run_on(const Stream& stream, const Backend& backend, const Operands& operands) {
  solgemm_args args = operands.args();
  args.stream = stream.get();
  backend.run(args);
}

// The global mode makes any allocation or synchronisation during the call an error.
Graph capture(const Stream& stream, const Backend& backend, const Operands& operands) {
  require(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  run_on(stream, backend, operands);
  cudaGraph_t graph = nullptr;
  require(cudaStreamEndCapture(stream.get(), &graph));
  const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
  size_t nodes = 0;
  require(cudaGraphGetNodes(graph, nullptr, &nodes));
  if (nodes != 1) throw std::runtime_error("the graph has " + std::to_string(nodes) + " nodes");
  cudaGraphExec_t executable = nullptr;
  require(cudaGraphInstantiate(&executable, graph));
  return {executable, cudaGraphExecDestroy};
}

testing::AssertionResult replays_right(const Backend& backend, Operands& operands) {
  const Stream stream = new_stream();
  operands.c.reset();
  const Graph graph = capture(stream, backend, operands);
  if (!operands.c.unchanged()) return testing::AssertionFailure() << "the call ran at capture";
  require(cudaGraphLaunch(graph.get(), stream.get()));
  return operands.check();
}

template <typename Check>
void expect_in_a_new_process(const Check& check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // starts the program afresh
  const auto report = [&] {
    const testing::AssertionResult result = check();
    std::cerr << result.message();
    std::_Exit(result ? 0 : 1);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(0), "");
}

TEST_P(Streams, CaptureAfterACallOnAnotherStream) {
  Operands operands(backend().memory, kLayer);
  run_on(new_stream(), backend(), operands);
  ASSERT_TRUE(operands.check());
  EXPECT_TRUE(replays_right(backend(), operands));
}

TEST_P(Streams, TheFirstCallOfTheProcessIsCaptured) {
  expect_in_a_new_process([] {
    Operands operands(backend().memory, kLayer);
    return replays_right(backend(), operands);
  });
}

TEST_P(Streams, TwoStreamsAndTwoGraphsAtOnce) {
  std::vector<Operands> layers;
  std::vector<Stream> streams;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    layers.emplace_back(backend().memory, Case{.m = 24, .n = 1024, .k = 8192, .seed = seed});
    streams.push_back(new_stream());
  }
  const Graph graphs[] = {capture(streams[0], backend(), layers[0]),
                          capture(streams[1], backend(), layers[1])};
  for (int round = 0; round < 50; ++round) {
    for (const int i : {0, 1}) {
      require(cudaGraphLaunch(graphs[i].get(), streams[i].get()));
      run_on(streams[2 + i], backend(), layers[2 + i]);
    }
  }
  for (Operands& layer : layers) EXPECT_TRUE(layer.check());
}

TEST_P(Streams, FinishesWhileAnotherKernelHoldsMostSms) {
  const Stream stream = new_stream();
  for (const int64_t m : {8, 200, 1000}) {
    Operands operands(backend().memory, {.m = m, .n = 28672, .k = 128});
    run_on(stream, backend(), operands);  // CUDA may wait for an idle GPU to load a kernel
    operands.c.reset();
    EXPECT_TRUE(finishes_with_most_sms_held(new_stream().get(),
                                            [&] {
                                              run_on(stream, backend(), operands);
                                              require(cudaStreamSynchronize(stream.get()));
                                            }))
        << "m=" << m;
    EXPECT_TRUE(operands.check());
  }
}

// Runs the layer straight after a slow kernel that writes `matrix`, which holds NaN until then.
testing::AssertionResult is_right_after_a_late_write(const Backend& backend, Operands& operands,
                                                     const GuardedMatrix& matrix) {
  const Stream stream = new_stream();
  run_on(stream, backend, operands);  // so that loading the kernel takes none of the delay
  operands.c.reset();
  const auto saved = backend.memory.allocate(matrix.extent());
  backend.memory.copy(saved.get(), matrix.data(), matrix.extent());
  backend.memory.fill_with_nan(matrix.data(), matrix.extent());
  copy_late(matrix.data(), saved.get(), matrix.extent(), stream.get());
  run_on(stream, backend, operands);
  return operands.check();
}

TEST_P(Streams, WaitsForTheKernelBefore) {
  Operands operands(backend().memory, kLayer);
  for (const GuardedMatrix* matrix : {&operands.a, &operands.b, &operands.bias, &operands.c}) {
    EXPECT_TRUE(is_right_after_a_late_write(backend(), operands, *matrix));
  }
}

TEST_P(Streams, WithConstantWeightsWaitsForAllElse) {
  Case spec = kLayer;
  spec.flags = SOLGEMM_CONSTANT_WEIGHTS;
  Operands operands(backend().memory, spec);
  for (const GuardedMatrix* matrix : {&operands.a, &operands.bias, &operands.c}) {
    EXPECT_TRUE(is_right_after_a_late_write(backend(), operands, *matrix));
  }
}

// Two buffers take turns, so each layer also overwrites what the one before it reads.
TEST_P(Streams, AChainOfLayersHasTheSameBitsWithConstantWeights) {
  constexpr int64_t kWidth = 2048;
  for (const int64_t m : {1, 200}) {
    Operands layer(backend().memory, {.m = m, .n = kWidth, .k = kWidth});
    const Stream stream = new_stream();
    const auto chain = [&](uint32_t flags) {
      layer.a.upload();
      solgemm_args args = layer.args();
      args.stream = stream.get();
      args.flags = flags;
      for (int depth = 0; depth < 13; ++depth) {
        args.a = depth % 2 == 0 ? layer.a.data() : layer.c.data();
        args.c = depth % 2 == 0 ? layer.c.data() : layer.a.data();
        backend().run(args);
      }
    };
    chain(0);
    layer.c.download();
    ASSERT_TRUE(std::isfinite(decode(layer.c.row(0)[0], SOLGEMM_F16)));
    for (int round = 0; round < 20; ++round) {
      chain(SOLGEMM_CONSTANT_WEIGHTS);
      ASSERT_TRUE(layer.c.unchanged()) << "m=" << m;
    }
  }
}

TEST_P(Streams, CallFromAThreadThatNeverUsedCuda) {
  Operands operands(backend().memory, kLayer);
  const Backend& tested = backend();
  std::async(std::launch::async, [&] { tested.run(operands.args()); }).get();
  EXPECT_TRUE(operands.check());
}

TEST_P(Streams, FirstCallOnASecondGpu) {
  int devices = 0;
  require(cudaGetDeviceCount(&devices));
  if (devices < 2) GTEST_SKIP() << "needs two GPUs";
  for (const int device : {0, 1, 0}) {
    require(cudaSetDevice(device));
    EXPECT_TRUE(is_right(backend(), kLayer)) << "on GPU " << device;
  }
}

TEST_P(Streams, TheCallersPendingErrorIsNeitherTakenNorBlamed) {
  Operands operands(backend().memory, kLayer);
  ASSERT_EQ(cudaSetDevice(-1), cudaErrorInvalidDevice);
  EXPECT_NO_THROW(backend().run(operands.args()));
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_TRUE(operands.check());
}

SOLGEMM_TEST_ON_GPU(Streams);

using ForcedPlan = BackendTest;

TEST_P(ForcedPlan, EveryCandidateGoesByItsName) {
  const Operands operands(backend().memory, kLayer);
  solgemm_args args = operands.args();
  const std::vector<std::string> plans = backend().plans(args);
  EXPECT_EQ(plan_name(args), plans.front());
  for (const std::string& plan : plans) {
    args.plan = plan.c_str();
    EXPECT_EQ(plan_name(args), plan);
  }
}

TEST_P(ForcedPlan, AnUnknownNameIsRefused) {
  const Operands operands(backend().memory, kLayer);
  solgemm_args args = operands.args();
  args.plan = "fastest";
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_INVALID_ARGUMENT);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "'fastest'", solgemm_last_error());
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_TRUE(operands.c.unchanged());
}

TEST_P(ForcedPlan, TheEnvironmentCanForceThePortableKernel) {
  expect_in_a_new_process([] {
    setenv("SOLGEMM_PLAN", "portable", 1);
    Operands operands(backend().memory, kLayer);
    const std::string name = plan_name(operands.args());
    return name.starts_with("portable") ? is_right(backend(), operands)
                                        : testing::AssertionFailure() << "the plan is " << name;
  });
}

SOLGEMM_TEST_ON(ForcedPlan, gpu_backend());

}  // namespace
}  // namespace solgemm::test
