#include "emulator/threads.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdlib>
#include <deque>
#include <exception>
#include <map>
#include <random>
#include <stdexcept>
#include <utility>

#include "emulator/controls.h"

namespace solgemm::test::emulator {

using boost::context::fiber;

struct Warp {
  bool sluggish = false;
  int live = kWarpLanes;
  void (*instruction)(const Lanes&) = nullptr;
  Lanes operands{};
  Waiters waiting;
  uint64_t cluster_phase = 0;  // that it last arrived in
};

struct Thread {
  Place place;
  Warp* warp = nullptr;
  fiber stack;
};

namespace {

struct Exit {};

struct NamedBarrier {
  int expected_threads = 0;
  int arrived_threads = 0;
  Waiters waiting;
};

struct Cluster {
  std::deque<Warp> warps;
  std::map<std::pair<int, int>, NamedBarrier> named_barriers;  // by rank and number
  Waiters on_cluster_barrier;
  uint64_t cluster_arrivals = 0;

  std::minstd_rand random;
  uint64_t now_ns = 0;
  std::map<uint64_t, std::vector<std::function<void()>>> agenda;
  std::vector<Thread*> ready;  // a stack, so that a warp's lanes run one after another
  Thread* running = nullptr;
  fiber scheduler;
  size_t live = 0;
  std::vector<uint32_t> live_in_cta;
  std::exception_ptr failure;
  std::deque<Thread> threads;
};

Cluster* cluster = nullptr;

uint32_t first_seed() {
  const char* seed = std::getenv("SOLGEMM_EMULATOR_SEED");
  return seed == nullptr ? 0 : std::stoul(seed);
}

void suspend() { cluster->scheduler = std::move(cluster->scheduler).resume(); }

void make_ready_later(uint32_t ns, Thread* thread) {
  later(ns, [thread] { cluster->ready.push_back(thread); });
}

void finish_instruction(Warp& warp) {
  warp.instruction(warp.operands);
  warp.waiting.wake();
}

void run_to_exit(const std::function<void()>& body) {
  try {
    body();
  } catch (const Exit&) {  // NOLINT(bugprone-empty-catch): the same as a return
  }
  Warp& warp = *cluster->running->warp;
  warp.operands[place.lane()] = nullptr;
  --warp.live;
  if (warp.live > 0 && warp.waiting.count() == warp.live) finish_instruction(warp);
}

void run_thread(const std::function<void()>& body) {
  try {
    run_to_exit(body);
  } catch (const std::exception&) {
    cluster->failure = std::current_exception();
  }
  --cluster->live;
  --cluster->live_in_cta[place.cluster_rank];
}

void add_cta(Place first, const std::function<void()>& body) {
  constexpr size_t kStackBytes = (64 << 10) + 320;  // off a power of two, for the CPU's caches
  constexpr uint32_t kLatestStartNs = 5000;
  constexpr uint32_t kWarpSpreadNs = 400;
  static boost::context::pooled_fixedsize_stack stacks(kStackBytes);
  const uint32_t cta_start_ns = random_bits() % kLatestStartNs;
  uint32_t start_ns = 0;
  for (; first.thread.x < first.block_size.x; ++first.thread.x) {
    if (first.lane() == 0) {
      cluster->warps.emplace_back().sluggish = random_bits() % 6 == 0;
      start_ns = cta_start_ns + (random_bits() % kWarpSpreadNs);
    }
    fiber stack(std::allocator_arg, stacks, [&body](fiber&& scheduler) {
      cluster->scheduler = std::move(scheduler);
      run_thread(body);
      return std::move(cluster->scheduler);
    });
    cluster->threads.push_back({first, &cluster->warps.back(), std::move(stack)});
    make_ready_later(start_ns, &cluster->threads.back());
  }
  cluster->live += first.block_size.x;
  cluster->live_in_cta.push_back(first.block_size.x);
}

void step() {
  if (!cluster->ready.empty()) {
    Thread* thread = cluster->running = cluster->ready.back();
    cluster->ready.pop_back();
    place = thread->place;
    thread->stack = std::move(thread->stack).resume();
    if (cluster->failure) std::rethrow_exception(cluster->failure);
    return;
  }
  if (cluster->agenda.empty()) fault("all threads wait for each other");
  const auto due = cluster->agenda.extract(cluster->agenda.begin());
  cluster->now_ns = due.key();
  for (const auto& action : due.mapped()) action();
}

std::array<uint32_t, kWarpLanes> gather_from_warp(uint32_t value) {
  using Values = std::array<uint32_t, kWarpLanes>;
  Values own{value};
  const auto gather = [](const Lanes& lanes) {
    Values all;
    for (int lane = 0; lane < kWarpLanes; ++lane) all[lane] = operands_of<Values>(lanes, lane)[0];
    for (int lane = 0; lane < kWarpLanes; ++lane) operands_of<Values>(lanes, lane) = all;
  };
  with_whole_warp(gather, &own);
  return own;
}

template <bool kWaits>
void come_to_named_barrier(int barrier, int threads) {
  constexpr int kBarriers = 16;
  if (barrier < 0 || barrier >= kBarriers || threads % kWarpLanes != 0) {
    fault("there is no such named barrier");
  }
  if (omits(Step::kNamedBarrier)) {
    sync_warp();
    return;
  }
  std::pair operands{barrier, threads};
  const auto come = [](const Lanes& lanes) {
    void* live_lane = *std::ranges::find_if(lanes, [](void* lane) { return lane != nullptr; });
    const auto [number, count] = *static_cast<std::pair<int, int>*>(live_lane);
    NamedBarrier& named = cluster->named_barriers[{place.cluster_rank, number}];
    if (named.arrived_threads > 0 && named.expected_threads != count) {
      fault("warps disagree on the threads of a named barrier");
    }
    named.expected_threads = count;
    named.arrived_threads = (named.arrived_threads + kWarpLanes) % count;
    if (named.arrived_threads == 0) {
      named.waiting.wake();
    } else if (kWaits) {
      named.waiting.wait();
    }
    drift();
  };
  with_whole_warp(come, &operands);
}

}  // namespace

void run_cluster(dim3 grid, dim3 block, dim3 size, uint32_t index,
                 const std::function<void()>& thread) {
  static std::mt19937 seeds(first_seed());
  Cluster own;
  cluster = &own;
  own.random.seed(seeds());
  const auto ctas = static_cast<int>(size.x * size.y);
  for (int rank = 0; rank < ctas; ++rank) {
    const uint3 position{(index * size.x) + (rank % size.x), rank / size.x, 0};
    add_cta({{0, 0, 0}, position, block, grid, rank, ctas, index}, thread);
  }
  while (own.live > 0 || !own.agenda.empty()) step();
}

void exit_thread() { throw Exit{}; }  // NOLINT(bugprone-std-exception-baseclass): not a failure

bool cta_has_ended(uint32_t rank) { return cluster->live_in_cta.at(rank) == 0; }

void fault(const char* what) { throw std::runtime_error(std::string("the GPU faults: ") + what); }

uint32_t random_bits() { return cluster->random(); }

void later(uint32_t ns, std::function<void()> action) {
  constexpr uint64_t kTickNs = 50;
  cluster->agenda[(cluster->now_ns + ns) / kTickNs * kTickNs].push_back(std::move(action));
}

void sleep_ns(uint32_t ns) {
  make_ready_later(ns, cluster->running);
  suspend();
}

void drift() {
  const uint32_t most_ns = cluster->running->warp->sluggish ? 4000 : 300;
  if (random_bits() % 4 == 0) sleep_ns(random_bits() % most_ns);
}

void Waiters::wait() {
  threads_.push_back(cluster->running);
  suspend();
}

// Those who wake do not come between the lanes of the warp that is running.
void Waiters::wake() {
  const bool own_warp = !threads_.empty() && threads_.front()->warp == cluster->running->warp;
  std::vector<Thread*>& ready = cluster->ready;
  ready.insert(own_warp ? ready.end() : ready.begin(), threads_.rbegin(), threads_.rend());
  threads_.clear();
}

void with_whole_warp(void (*instruction)(const Lanes&), void* operands) {
  Warp& warp = *cluster->running->warp;
  if (warp.waiting.count() > 0 && warp.instruction != instruction) {
    fault("the lanes of a warp wait at different instructions");
  }
  warp.instruction = instruction;
  warp.operands[place.lane()] = operands;
  if (warp.waiting.count() + 1 < warp.live) {
    warp.waiting.wait();
  } else {
    finish_instruction(warp);
  }
}

void sync_warp() {
  if (!omits(Step::kWarpSync)) with_whole_warp([](const Lanes& /*lanes*/) { drift(); });
}

bool elect_one() {
  with_whole_warp([](const Lanes& /*lanes*/) {});
  return place.lane() == 0;
}

uint32_t shuffle(uint32_t value, uint32_t source_lane) {
  return gather_from_warp(value)[source_lane % kWarpLanes];
}

uint32_t lanes_with(uint32_t value, uint32_t wanted) {
  const auto values = gather_from_warp(value);
  uint32_t mask = 0;
  for (int lane = 0; lane < kWarpLanes; ++lane) mask |= values[lane] == wanted ? 1U << lane : 0;
  return mask;
}

void sync_named_barrier(int barrier, int threads) { come_to_named_barrier<true>(barrier, threads); }

void arrive_on_named_barrier(int barrier, int threads) {
  come_to_named_barrier<false>(barrier, threads);
}

void arrive_on_cluster_barrier() {
  with_whole_warp([](const Lanes& /*lanes*/) {
    cluster->running->warp->cluster_phase = cluster->cluster_arrivals / cluster->warps.size();
    if (++cluster->cluster_arrivals % cluster->warps.size() == 0)
      cluster->on_cluster_barrier.wake();
  });
}

void wait_on_cluster_barrier() {
  if (omits(Step::kClusterWait)) return;
  with_whole_warp([](const Lanes& /*lanes*/) {
    if (cluster->running->warp->cluster_phase ==
        cluster->cluster_arrivals / cluster->warps.size()) {
      cluster->on_cluster_barrier.wait();
    }
    drift();
  });
}

}  // namespace solgemm::test::emulator
