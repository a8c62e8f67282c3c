#include "commands.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <stdexcept>

#include "cuda_backend.h"
#include "error.h"
#include "output_file.h"
#include "planner.h"
#include "record.h"
#include "report.h"

namespace solgemm::cli {
namespace {

constexpr Repeats kCpuRepeats{.warmups = 1, .iterations = 5};
constexpr Repeats kTuneRepeats{.warmups = 2, .iterations = 8};

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

// One line on a terminal's standard error, replaced for each case. In a log, a line now and then.
class Progress {
 public:
  void show(size_t done, size_t total, const Case& problem) {
    constexpr std::chrono::seconds kLogPeriod{5};
    const auto now = std::chrono::steady_clock::now();
    if (!terminal_ && now < next_log_) return;
    next_log_ = now + kLogPeriod;
    fmt::print(stderr, "[{}/{}] M={} {}{}", done + 1, total, problem.m, layer_name(problem),
               terminal_ ? "" : "\n");
  }

  void clear() const {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point next_log_;
};

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", std::gmtime(&now));
  return text.data();
}

// Why there is no GPU to use; nothing if there is one. A GPU that is there but fails is an error.
std::optional<std::string> missing_gpu() {
  try {
    internal::current_gpu();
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

void run_cases(Runner& runner, std::span<const Case> cases, Run& run) {
  Progress progress;
  for (const Case& problem : cases) {
    progress.show(run.cases.size(), cases.size(), problem);
    try {
      run.cases.push_back(runner.run(problem));
    } catch (const std::runtime_error& error) {
      progress.clear();
      throw std::runtime_error(
          fmt::format("M={} {}: {}", problem.m, layer_name(problem), error.what()));
    }
    progress.clear();
    print(report_latest_case(run));
  }
}

}  // namespace

bool measure(const Request& request) {
  std::vector<Case> cases = select_cases(request.selection);
  const std::optional<OutputFile> record = record_file(request);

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

  const std::unique_ptr<Runner> runner = make_runner(on_gpu, settings_for(request, on_gpu), cases);
  runner->describe(run);
  print(report_header(run));
  run_cases(*runner, cases, run);
  if (record) record->write(record_text(run));
  print(report_summary(run));
  return run.passed();
}

void explain(const Request& request) {
  const std::vector<Case> cases = select_cases(request.selection);
  std::string name = request.gpu_name;
  if (name.empty() && missing_gpu()) name = "h100";
  const std::optional<internal::Gpu> known = internal::known_gpu(name);
  const internal::Gpu gpu = known ? *known : internal::current_gpu();

  std::string text;
  for (const Case& problem : cases) {
    const internal::Shape shape = problem.shape();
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
