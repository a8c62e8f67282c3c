// Faults of streams, graphs, threads and devices.
#include <cmath>
#include <cstdlib>
#include <functional>
#include <future>
#include <iostream>
#include <memory>
#include <utility>

#include "solgemm/solgemm.hpp"
#include "support/checks.h"
#include "support/device.h"
#include "support/spill.h"

namespace solgemm::test {
namespace {

using Streams = BackendTest;
using Stream = std::shared_ptr<CUstream_st>;
using Graph = std::shared_ptr<CUgraphExec_st>;

constexpr Case kLayer{.m = 72, .n = 4096, .k = 512, .with_bias = true};

constexpr Case kTrainingLayer{.m = 72,
                              .n = 2048,
                              .k = 512,
                              .epilogue = SOLGEMM_GEGLU_TANH,
                              .with_bias = true,
                              .with_preactivations = true,
                              .f32_output = true};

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
std::shared_ptr<CUgraph_st> graph_of_one_node(const Stream& stream,
                                              const std::function<void()>& call) {
  require(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  call();
  cudaGraph_t graph = nullptr;
  require(cudaStreamEndCapture(stream.get(), &graph));
  std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
  size_t nodes = 0;
  require(cudaGraphGetNodes(graph, nullptr, &nodes));
  if (nodes != 1) throw std::runtime_error("the graph has " + std::to_string(nodes) + " nodes");
  return owner;
}

Graph capture(const Stream& stream, const std::function<void()>& call) {
  cudaGraphExec_t executable = nullptr;
  require(cudaGraphInstantiate(&executable, graph_of_one_node(stream, call).get()));
  return {executable, cudaGraphExecDestroy};
}

Graph capture(const Stream& stream, const Backend& backend, const Operands& operands) {
  return capture(stream, [&] { run_on(stream, backend, operands); });
}

testing::AssertionResult replays_right(const Backend& backend, Operands& operands) {
  const Stream stream = new_stream();
  operands.reset_outputs();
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
  for (const Case& spec : {kLayer, kTrainingLayer, packed(kLayer)}) {
    Operands operands(backend().memory, spec);
    run_on(new_stream(), backend(), operands);
    ASSERT_TRUE(operands.check());
    EXPECT_TRUE(replays_right(backend(), operands));
  }
}

TEST_P(Streams, TheFirstPackedCallOfTheProcessIsCaptured) {
  expect_in_a_new_process([] {
    Operands operands(backend().memory, packed(kLayer));
    return replays_right(backend(), operands);
  });
}

// As after an update in place. The graph was told of the room, not of the exceptions in it.
TEST_P(Streams, AGraphSeesWeightsThatArePackedAgain) {
  Operands updated(backend().memory, packed(kLayer));
  const Operands before(
      backend().memory,
      packed({.n = kLayer.n, .k = kLayer.k, .exceptions = {.scattered = 0.0001F}}));
  solgemm_packed buffer = updated.packed.front().view;
  const solgemm_dense old_weights = dense_view(before.b);
  ASSERT_EQ(solgemm_pack(&old_weights, &buffer), SOLGEMM_OK);
  buffer.bytes = updated.packed.front().view.bytes;

  const Stream stream = new_stream();
  solgemm_args args = updated.args();
  args.stream = stream.get();
  args.b_packed = &buffer;
  const Graph graph = capture(stream, [&] { backend().run(args); });
  const solgemm_dense new_weights = dense_view(updated.b);
  ASSERT_EQ(solgemm_pack(&new_weights, &buffer), SOLGEMM_OK);
  require(cudaGraphLaunch(graph.get(), stream.get()));
  EXPECT_TRUE(updated.check());
}

TEST_P(Streams, AGraphSeesAnUpdateThatSpills) {
  Operands operands(backend().memory, packed(kLayer));
  PackedMatrix& matrix = operands.packed.front();
  const solgemm_packed tight = without_a_pool(matrix.view);
  const Stream stream = new_stream();
  solgemm_args args = operands.args();
  args.stream = stream.get();
  args.b_packed = &tight;
  const Graph graph = capture(stream, [&] { backend().run(args); });
  const GuardedMatrix spill = spill_exceptions(operands.b, matrix);
  require(cudaGraphLaunch(graph.get(), stream.get()));
  EXPECT_TRUE(operands.check());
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
    const Case spec{.m = 24, .n = 1024, .k = 8192, .seed = seed};
    layers.emplace_back(backend().memory, seed % 2 == 0 ? spec : packed(spec));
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
  constexpr Case kWide{.m = 8, .n = 28672, .k = 128};
  for (const Case& spec : {kWide, kWide.with_rows(200), kWide.with_rows(1000), packed(kWide),
                           packed(kWide.with_rows(200))}) {
    Operands operands(backend().memory, spec);
    run_on(stream, backend(), operands);  // CUDA may wait for an idle GPU to load a kernel
    operands.reset_outputs();
    EXPECT_TRUE(finishes_with_most_sms_held(new_stream().get(), [&] {
      run_on(stream, backend(), operands);
      require(cudaStreamSynchronize(stream.get()));
    })) << spec;
    EXPECT_TRUE(operands.check());
  }
}

// Runs the layer straight after a slow kernel that writes `matrix`, which holds NaN until then.
testing::AssertionResult is_right_after_a_late_write(const Backend& backend, Operands& operands,
                                                     const GuardedMatrix& matrix) {
  const Stream stream = new_stream();
  run_on(stream, backend, operands);  // so that loading the kernel takes none of the delay
  operands.reset_outputs();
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

TEST_P(Streams, WaitsForTheKernelThatWritesPackedWeights) {
  Operands operands(backend().memory, packed(kLayer));
  EXPECT_TRUE(is_right_after_a_late_write(backend(), operands, operands.packed.front().buffer));
}

TEST_P(Streams, WithConstantWeightsWaitsForAllElse) {
  for (Case spec : {kLayer, kTrainingLayer, packed(kLayer)}) {
    spec.flags = SOLGEMM_CONSTANT_WEIGHTS;
    Operands operands(backend().memory, spec);
    for (const GuardedMatrix* matrix :
         {&operands.a, &operands.bias, &operands.c, &operands.preactivations}) {
      if (matrix->extent() == 0) continue;
      EXPECT_TRUE(is_right_after_a_late_write(backend(), operands, *matrix));
    }
  }
}

// Two buffers take turns, so each layer also overwrites what the one before it reads.
TEST_P(Streams, AChainOfLayersHasTheSameBitsWithConstantWeights) {
  constexpr Case kSquare{.m = 1, .n = 2048, .k = 2048};
  constexpr Case kPacked{.m = 1, .n = 2048, .k = 2048, .dtype = SOLGEMM_BF16, .packed = true};
  for (const Case& spec : {kSquare, kSquare.with_rows(200), kPacked, kPacked.with_rows(200)}) {
    Operands layer(backend().memory, spec);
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
    ASSERT_TRUE(std::isfinite(layer.result(0, 0)));
    for (int round = 0; round < 20; ++round) {
      chain(SOLGEMM_CONSTANT_WEIGHTS);
      ASSERT_TRUE(layer.c.unchanged()) << spec;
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

using PackingStreams = BackendTest;

TEST_P(PackingStreams, PackingWaitsForTheStream) {
  const Operands operands(backend().memory, packed(kLayer));
  const GuardedMatrix& b = operands.b;
  const PackedMatrix& first = operands.packed.front();
  const auto late = backend().memory.allocate(b.extent());
  backend().memory.fill_with_nan(late.get(), b.extent());
  backend().memory.fill_with_nan(first.buffer.data(), first.buffer.extent());
  const Stream stream = new_stream();
  solgemm_dense weights = dense_view(b);
  weights.data = late.get();
  weights.stream = stream.get();
  solgemm_packed again = first.view;
  copy_late(late.get(), b.data(), b.extent(), stream.get());
  ASSERT_EQ(solgemm_pack(&weights, &again), SOLGEMM_OK) << solgemm_last_error();
  EXPECT_EQ(cudaStreamQuery(stream.get()), cudaSuccess);
  EXPECT_TRUE(first.buffer.unchanged());
}

// Making the operands loads the kernels, which CUDA may do only once the card is idle.
TEST_P(PackingStreams, PackingWaitsForNoOtherStream) {
  const Operands operands(backend().memory, packed(kLayer));
  const PackedMatrix& first = operands.packed.front();
  backend().memory.fill_with_nan(first.buffer.data(), first.buffer.extent());
  const Stream own = new_stream();
  const Stream other = new_stream();
  solgemm_dense weights = dense_view(operands.b);
  weights.stream = own.get();
  solgemm_packed again = first.view;
  EXPECT_TRUE(finishes_with_most_sms_held(other.get(), [&] {
    EXPECT_EQ(solgemm_packed_size(&weights, &again.bytes), SOLGEMM_OK);
    EXPECT_EQ(solgemm_pack(&weights, &again), SOLGEMM_OK);
  }));
  EXPECT_TRUE(first.buffer.unchanged());
}

TEST_P(PackingStreams, UnpackingIsOneKernelThatAGraphCanHold) {
  const Operands operands(backend().memory, packed(kLayer));
  backend().memory.fill_with_nan(operands.b.data(), operands.b.extent());
  const Stream stream = new_stream();
  solgemm_dense weights = dense_view(operands.b);
  weights.stream = stream.get();
  const Graph graph = capture(stream, [&] {
    EXPECT_EQ(solgemm_unpack(&operands.packed.front().view, &weights), SOLGEMM_OK);
  });
  EXPECT_FALSE(operands.b.unchanged());
  require(cudaGraphLaunch(graph.get(), stream.get()));
  EXPECT_TRUE(operands.b.unchanged());
}

SOLGEMM_TEST_ON(PackingStreams, gpu_backend());

// From the card and the build, never from the library's own choice.
std::string tuned_kernel([[maybe_unused]] const Case& spec) {
  cudaDeviceProp card{};
  require(cudaGetDeviceProperties(&card, 0));
#ifdef SOLGEMM_WITH_HOPPER
  if (card.major == 9) return "hopper";
#endif
#ifdef SOLGEMM_WITH_BLACKWELL
  if (card.major == 10 && (card.minor == 0 || card.minor == 3) && !spec.packed) return "blackwell";
#endif
  return "portable";
}

// The mangled name of the kernel that a call really launches.
std::string launched_kernel(const Backend& backend, const Operands& operands) {
  const Stream stream = new_stream();
  const auto graph = graph_of_one_node(stream, [&] { run_on(stream, backend, operands); });
  cudaGraphNode_t node = nullptr;
  size_t count = 1;
  require(cudaGraphGetNodes(graph.get(), &node, &count));
  cudaKernelNodeParams kernel{};
  require(cudaGraphKernelNodeGetParams(node, &kernel));
  const char* name = nullptr;
  require(cudaFuncGetName(&name, kernel.func));
  return name;
}

TEST(TunedKernel, RunsEveryAlignedCall) {
  SOLGEMM_NEED_GPU();
  for (const int64_t m : {1, 200, 1000}) {
    std::vector<Case> specs = variants_of({.m = m, .n = 256, .k = 64});
    for (const Case& spec : packed(specs)) specs.push_back(spec);
    for (const Case& spec : specs) {
      const Operands operands(Memory(SOLGEMM_CUDA), spec);
      const std::string tuned = tuned_kernel(spec);
      EXPECT_TRUE(plan_name(operands.args()).starts_with(tuned)) << spec;
      EXPECT_PRED_FORMAT2(testing::IsSubstring, tuned, launched_kernel(gpu_backend(), operands));
      const std::string fallback = launched_kernel(portable_backend(), operands);
      EXPECT_EQ(fallback.find(tuned) == std::string::npos, tuned != "portable") << fallback;
    }
  }
}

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

TEST_P(ForcedPlan, TheEnvironmentCanForceThePortableKernelInAnyLetterCase) {
  expect_in_a_new_process([] {
    setenv("SOLGEMM_PLAN", "Portable", 1);
    Operands operands(backend().memory, kLayer);
    const std::string name = plan_name(operands.args());
    return name.starts_with("portable") ? is_right(backend(), operands)
                                        : testing::AssertionFailure() << "the plan is " << name;
  });
}

SOLGEMM_TEST_ON(ForcedPlan, gpu_backend());

}  // namespace
}  // namespace solgemm::test
