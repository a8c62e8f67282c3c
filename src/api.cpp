#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <locale>
#include <new>
#include <string>
#include <string_view>

#include "cpu/experts.h"
#include "cpu/gemm.h"
#include "cuda_backend.h"
#include "error.h"
#include "experts/backend.h"
#include "packing.h"
#include "plan/planner.h"
#include "problem.h"
#include "sm_limit.h"
#include "solgemm/solgemm.h"

namespace solgemm::internal {
namespace {

constexpr std::string_view kCpuPlan = "cpu";

// A fixed buffer, so that reporting an error cannot itself fail.
thread_local std::array<char, 1024> last_error;

solgemm_status report(solgemm_status status, const char* cause) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", cause);
  return status;
}

template <typename Action>
solgemm_status status_of(const Action& action) noexcept {
  try {
    action();
    return SOLGEMM_OK;
  } catch (const Failure& failure) {
    return report(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return report(SOLGEMM_INTERNAL_ERROR, "out of host memory");
  } catch (const std::exception& error) {
    return report(SOLGEMM_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(SOLGEMM_INTERNAL_ERROR, "unknown exception");
  }
}

template <typename Value>
Value& required(const char* name, Value* pointer) {
  if (pointer == nullptr) refuse(std::string(name) + " is null");
  return *pointer;
}

// The caller's struct as this release knows it. The fields that an earlier release lacked get their
// default, zero. One from a later release is accepted while those that we do not know are zero.
template <typename Struct>
Struct known_fields(const Struct& given, const char* type_name, size_t first_released_size,
                    const char* owner = "") {
  constexpr size_t kAbsurdSize = 4096;
  size_t size = 0;
  std::memcpy(&size, &given, sizeof size);  // an older struct is shorter than its type says
  if (size < first_released_size || size > kAbsurdSize) {
    refuse(std::string(owner) + "struct_size is " + std::to_string(size) + "; set it to sizeof(" +
           type_name + ")");
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(&given);
  const size_t known_size = std::min(size, sizeof(Struct));
  if (std::any_of(bytes + known_size, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    throw Failure(
        SOLGEMM_UNSUPPORTED,
        std::string(owner) +
            "struct_size covers a field that is set, and that this release does not have");
  }
  Struct known{};
  std::memcpy(&known, bytes, known_size);
  return known;
}

solgemm_args known_args(const solgemm_args* args) {
  return known_fields(required("args", args), "solgemm_args",
                      offsetof(solgemm_args, plan) + sizeof(args->plan));
}

solgemm_dense known_dense(const solgemm_dense* weights) {
  return known_fields(required("weights", weights), "solgemm_dense",
                      offsetof(solgemm_dense, stream) + sizeof(weights->stream));
}

solgemm_packed known_packed(const solgemm_packed& packed, const char* owner) {
  return known_fields(packed, "solgemm_packed",
                      offsetof(solgemm_packed, used_bytes) + sizeof(packed.used_bytes), owner);
}

solgemm_packed known_packed(const solgemm_packed* packed) {
  return known_packed(required("packed", packed), "packed's ");
}

// A call's arguments, with the structs that they point to, as this release knows them.
class KnownCall {
 public:
  explicit KnownCall(const solgemm_args* given) : args_(known_args(given)) {
    if (args_.b_packed != nullptr) {
      args_.b_packed = &(packed_ = known_packed(*args_.b_packed, "b_packed's "));
    }
    if (args_.b_up_packed != nullptr) {
      args_.b_up_packed = &(up_packed_ = known_packed(*args_.b_up_packed, "b_up_packed's "));
    }
  }

  // It points into itself.
  KnownCall(const KnownCall&) = delete;
  KnownCall& operator=(const KnownCall&) = delete;

  [[nodiscard]] const solgemm_args& args() const { return args_; }

 private:
  solgemm_args args_;
  solgemm_packed packed_{};
  solgemm_packed up_packed_{};
};

void check_cpu_options(const auto& args) {
  sm_limit_in_force(args.sm_limit);  // of no use here, but a mistyped one is refused everywhere
  if (args.plan != nullptr && args.plan != kCpuPlan) {
    throw Failure(SOLGEMM_INVALID_ARGUMENT, std::string("plan is '") + args.plan +
                                                "', but the CPU back end's only plan is 'cpu'");
  }
}

const std::string& plan_from_environment() {
  static const std::string name = [] {
    const char* value = std::getenv("SOLGEMM_PLAN");
    std::string typed(value == nullptr ? "" : value);
    std::use_facet<std::ctype<char>>(std::locale::classic())
        .tolower(typed.data(), typed.data() + typed.size());
    return typed;
  }();
  return name;
}

Plan gpu_plan(const solgemm_args& args, const Shape& shape, const Gpu& gpu) {
  if (args.plan != nullptr) return find_plan(shape, gpu, args.plan);
  if (plan_from_environment().empty()) return choose_plan(shape, gpu, best_kernel(shape, gpu));
  try {
    return find_plan(shape, gpu, plan_from_environment());
  } catch (const Failure& failure) {
    throw Failure(failure.status(), std::string("SOLGEMM_PLAN: ") + failure.what());
  }
}

void gemm(const solgemm_args& args) {
  const Problem problem = checked_problem(args);
  if (problem.shape.m == 0 || problem.shape.n == 0) return;
  if (args.backend == SOLGEMM_CPU) {
    check_cpu_options(args);
    cpu_gemm(problem);
    return;
  }
  const Gpu gpu = current_gpu(args.sm_limit);
  if (args.b_packed != nullptr) check_on_gpu("b_packed", args.b_packed->data);
  if (args.b_up_packed != nullptr) check_on_gpu("b_up_packed", args.b_up_packed->data);
  launch(problem, gpu_plan(args, problem.shape, gpu), gpu);
}

solgemm_experts_args known_experts_args(const solgemm_experts_args* args) {
  return known_fields(
      required("args", args), "solgemm_experts_args",
      offsetof(solgemm_experts_args, preactivations) + sizeof(args->preactivations));
}

// The environment may name a plan of a matrix product, of which only the kernel applies here.
std::string_view experts_plan_name(const solgemm_experts_args& args) {
  if (args.plan != nullptr) return args.plan;
  return plan_from_environment().starts_with("portable") ? "portable" : "";
}

void run_experts(solgemm_experts_args args) {
  solgemm_packed gate_up{};
  solgemm_packed down{};
  if (args.gate_up.packed != nullptr) {
    args.gate_up.packed = &(gate_up = known_packed(*args.gate_up.packed, "gate_up's "));
  }
  if (args.down.packed != nullptr) {
    args.down.packed = &(down = known_packed(*args.down.packed, "down's "));
  }
  const experts::Layer layer = experts::checked_layer(args);
  if (layer.shape.tokens == 0) return;
  if (args.backend == SOLGEMM_CPU) {
    check_cpu_options(args);
    cpu_experts(layer);
    return;
  }
  const Gpu gpu = current_gpu(args.sm_limit);
  if (args.gate_up.packed != nullptr) check_on_gpu("gate_up", gate_up.data);
  if (args.down.packed != nullptr) check_on_gpu("down", down.data);
  experts::launch(layer, experts::find_plan(layer.shape, gpu, experts_plan_name(args)), gpu);
}

std::string planned_name(const solgemm_args& args) {
  Shape shape = checked_problem(args).shape;
  if (args.backend == SOLGEMM_CPU) {
    check_cpu_options(args);
    return std::string(kCpuPlan);
  }
  // An empty problem runs nothing; it goes by the name of the nearest one that does.
  shape.m = std::max<int64_t>(shape.m, 1);
  shape.n = std::max<int64_t>(shape.n, 1);
  return plan_name(gpu_plan(args, shape, current_gpu(args.sm_limit)));
}

}  // namespace
}  // namespace solgemm::internal

namespace internal = solgemm::internal;

solgemm_status solgemm_gemm(const solgemm_args* args) {
  return internal::status_of([&] { internal::gemm(internal::KnownCall(args).args()); });
}

solgemm_status solgemm_plan_name(const solgemm_args* args, char* name, size_t capacity) {
  if (name == nullptr) return internal::report(SOLGEMM_INVALID_ARGUMENT, "name is null");
  if (capacity == 0) return internal::report(SOLGEMM_INVALID_ARGUMENT, "capacity is 0");
  return internal::status_of([&] {
    std::snprintf(name, capacity, "%s",
                  internal::planned_name(internal::KnownCall(args).args()).c_str());
  });
}

solgemm_status solgemm_experts(const solgemm_experts_args* args) {
  return internal::status_of([&] { internal::run_experts(internal::known_experts_args(args)); });
}

solgemm_status solgemm_experts_scratch_size(const solgemm_experts_args* args, size_t* bytes) {
  return internal::status_of([&] {
    size_t& result = internal::required("bytes", bytes);
    const auto sizes = internal::experts::checked_sizes(internal::known_experts_args(args));
    result = internal::experts::ScratchLayout::of(sizes).bytes;
  });
}

solgemm_status solgemm_packed_size(const solgemm_dense* weights, size_t* bytes) {
  return internal::status_of([&] {
    size_t& result = internal::required("bytes", bytes);
    result = internal::packed::packed_size(internal::known_dense(weights));
  });
}

solgemm_status solgemm_pack(const solgemm_dense* weights, solgemm_packed* packed) {
  return internal::status_of([&] {
    const solgemm_dense dense = internal::known_dense(weights);
    solgemm_packed known = internal::known_packed(packed);
    if (dense.experts != 0 && known.struct_size < sizeof known) {
      internal::refuse("packed's struct_size is too small for a stack of experts");
    }
    internal::packed::pack(dense, known);
    std::memcpy(packed, &known, std::min(known.struct_size, sizeof known));
  });
}

solgemm_status solgemm_unpack(const solgemm_packed* packed, const solgemm_dense* weights) {
  return internal::status_of([&] {
    internal::packed::unpack(internal::known_packed(packed), internal::known_dense(weights));
  });
}

solgemm_status solgemm_pack_expert(const solgemm_dense* weights, const solgemm_packed* packed,
                                   int64_t expert) {
  return internal::status_of([&] {
    internal::packed::pack_expert(internal::known_dense(weights), internal::known_packed(packed),
                                  expert);
  });
}

solgemm_status solgemm_unpack_expert(const solgemm_packed* packed, int64_t expert,
                                     const solgemm_dense* weights) {
  return internal::status_of([&] {
    internal::packed::unpack_expert(internal::known_packed(packed), expert,
                                    internal::known_dense(weights));
  });
}

const char* solgemm_last_error(void) { return internal::last_error.data(); }

const char* solgemm_version(void) { return SOLGEMM_VERSION; }
