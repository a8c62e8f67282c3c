#include "commands.h"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <stdexcept>

#include "cuda_backend.h"
#include "error.h"
#include "interruption.h"
#include "plan/planner.h"
#include "report/console.h"
#include "report/run_log.h"
#include "sm_limit.h"

namespace solgemm::cli {
namespace {

constexpr Repeats kCpuRepeats{.warmups = 1, .iterations = 5};
constexpr Repeats kTuneRepeats{.warmups = 2, .iterations = 8};

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", std::gmtime(&now));
  return text.data();
}

// Why there is no GPU to use; nothing if there is one. A GPU that is there but fails is an error.
std::optional<std::string> missing_gpu() {
  try {
    internal::current_gpu(internal::kNoSmLimit);
    return std::nullopt;
  } catch (const internal::Failure& failure) {
    if (failure.status() == SOLGEMM_CUDA_ERROR) throw;
    return failure.what();
  }
}

bool choose_gpu(const Request& request, std::vector<std::string>& notes) {
  const std::string gpu_user =
      request.settings.command == Command::kTune ? "tune" : request.gpu_only_flag;
  if (request.backend == BackendChoice::kCpu) {
    if (!gpu_user.empty()) throw std::runtime_error(gpu_user + " needs the cuda back end");
    return false;
  }
  const std::optional<std::string> missing = missing_gpu();
  if (!missing) return true;
  if (request.backend == BackendChoice::kCuda) throw std::runtime_error(*missing);
  if (!gpu_user.empty()) throw std::runtime_error(gpu_user + " needs a GPU, but " + *missing);
  notes.push_back("using the CPU, because " + *missing);
  return false;
}

Settings settings_for(const Request& request, bool on_gpu) {
  Settings settings = request.settings;
  Repeats usual = on_gpu ? Repeats{} : kCpuRepeats;
  if (settings.command == Command::kTune) usual = kTuneRepeats;
  settings.protocol.repeats = {.warmups = request.warmups.value_or(usual.warmups),
                               .iterations = request.iterations.value_or(usual.iterations)};
  return settings;
}

std::optional<OutputFile> record_file(const Request& request) {
  if (!request.record_path) return std::nullopt;
  for (const auto& input :
       {request.selection.definition_path.value_or(""), request.selection.workloads_path}) {
    std::error_code missing;
    if (std::filesystem::equivalent(input, *request.record_path, missing)) {
      throw std::runtime_error("--json would overwrite the input " + input);
    }
  }
  return OutputFile(*request.record_path);
}

std::unique_ptr<Runner> make_runner([[maybe_unused]] bool on_gpu, const Settings& settings,
                                    std::span<const Case> cases) {
#ifdef SOLGEMM_WITH_CUDA
  if (on_gpu) return make_gpu_runner(settings, cases);
#endif
  return make_cpu_runner(settings, cases);
}

CaseResult run_case(Runner& runner, const Case& problem) {
  try {
    return runner.run(problem);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("M={} {}: {}", problem.m, layer_name(problem), error.what()));
  }
}

void run_cases(const Request& request, std::vector<Case> cases, RunLog& log) {
  Run run;
  run.command = request.settings.command;
  run.arguments = request.arguments;
  run.started_at = utc_now();
  const bool on_gpu = choose_gpu(request, run.notes);
  if (!on_gpu && request.selection.rows.empty() && !request.selection.definition_path) {
    const size_t all = cases.size();
    cases = cpu_subset(std::move(cases));
    run.notes.push_back(
        fmt::format("the CPU runs {} of the {} cases; --m picks others", cases.size(), all));
  }
  run.cases_asked = cases.size();

  const std::unique_ptr<Runner> runner = make_runner(on_gpu, settings_for(request, on_gpu), cases);
  runner->describe(run);
  log.start(std::move(run));
  Progress progress;
  for (size_t i = 0; i < cases.size(); ++i) {
    progress.show(i, cases.size(), cases[i]);
    CaseResult result = run_case(*runner, cases[i]);
    Progress::clear();
    log.add(std::move(result));
  }
}

}  // namespace

Outcome measure(const Request& request) {
  std::vector<Case> cases = select_cases(request.selection);
  RunLog log(record_file(request));
  const OnInterruption interruption([&] { log.save(); }, [&] { log.print_summary(); });
  try {
    run_cases(request, std::move(cases), log);
  } catch (const std::exception&) {
    log.save();
    if (std::ferror(stdout) == 0) log.print_summary();
    throw;
  }
  const bool saved = log.save();
  log.print_summary();
  if (!saved) return Outcome::kCouldNotRun;
  return log.passed() ? Outcome::kPassed : Outcome::kCheckFailed;
}

void explain(const Request& request) {
  const std::vector<Case> cases = select_cases(request.selection);
  std::string name = request.gpu_name;
  if (name.empty() && missing_gpu()) name = "h100";
  const std::optional<internal::Gpu> known = internal::known_gpu(name);
  const internal::Gpu gpu = known ? internal::with_sm_limit(*known) : internal::current_gpu();

  std::string text;
  for (const Case& problem : cases) {
    const internal::Shape shape = shape_of(problem);
    const internal::Plan plan =
        request.settings.plan.empty()
            ? internal::choose_plan(shape, gpu, internal::best_kernel(shape, gpu))
            : internal::find_plan(shape, gpu, request.settings.plan);
    text +=
        fmt::format("{}M={} {} on {}\n{}", text.empty() ? "" : "\n", problem.m, layer_name(problem),
                    known ? name : "this machine's GPU", internal::describe_plan(plan, shape, gpu));
  }
  print(text);
}

}  // namespace solgemm::cli
