// The command line's grammar. docs/cli.md is its manual.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "commands.h"

namespace solgemm::cli {
namespace {

constexpr int kCheckFailed = 1;
constexpr int kCouldNotRun = 2;
constexpr int kMostRepeats = 100000;

// An option whose words stand for the values of an enum. The first is the default.
template <typename Enum>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Enum& target,
                        const std::vector<std::pair<std::string, Enum>>& choices,
                        const std::string& help) {
  std::vector<std::string> words;
  words.reserve(choices.size());
  for (const auto& choice : choices) words.push_back(choice.first);
  const auto store = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, Enum>::first)->second;
  };
  return command.add_option_function<std::string>(flag, store, help)
      ->check(CLI::IsMember(words))
      ->default_str(words.front());
}

CLI::Option* add_path(CLI::App& command, const std::string& flag,
                      std::optional<std::string>& target, const std::string& help) {
  const auto store = [&target](const std::string& path) { target = path; };
  return command.add_option_function<std::string>(flag, store, help)->type_name("FILE");
}

// Plain decimal only: CLI11 would read 010 as 8.
template <typename Target>
CLI::Option* add_number(CLI::App& command, const std::string& flag, Target& target, int least,
                        int most, const std::string& help) {
  const auto store = [=, &target](const std::string& text) {
    const int number = parse_whole_number(text).value_or(least - 1);
    if (number < least || number > most) {
      throw std::runtime_error(flag + ": '" + text + "' is not a whole number from " +
                               std::to_string(least) + " to " + std::to_string(most));
    }
    target = number;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name("INT");
}

void add_case_options(CLI::App& command, Selection& selection) {
  Case& layer = selection.layer;
  command
      .add_option_function<std::string>(
          "--m", [&selection](const std::string& list) { selection.rows = parse_rows(list); },
          "Rows of A, such as 1,64 or 1-512 or 8-256:8")
      ->type_name("LIST");
  auto* n =
      add_number(command, "--n", layer.n, 1, INT32_MAX, "Weight rows; SwiGLU writes N/2 columns")
          ->default_str(std::to_string(layer.n));
  auto* k = add_number(command, "--k", layer.k, 1, INT32_MAX, "Length of each sum")
                ->default_str(std::to_string(layer.k));
  auto* dtype =
      add_choice(command, "--dtype", layer.dtype, {{"fp16", SOLGEMM_F16}, {"bf16", SOLGEMM_BF16}},
                 "Type of every operand");
  auto* epilogue = add_choice(
      command, "--epilogue", layer.epilogue,
      {{"none", Epilogue::kNone}, {"bias", Epilogue::kBias}, {"swiglu", Epilogue::kSwiglu}},
      "What is fused after the product");
  auto* suite = add_choice(command, "--suite", selection.suite,
                           {{"official", Suite::kOfficial}, {"models", Suite::kModels}},
                           "The 43 official cases, or 13 layers of real models at 7 sizes")
                    ->excludes(n, k);
  auto* definition =
      add_path(command, "--definition", selection.definition_path, "A SOL-ExecBench definition")
          ->excludes(n, k, dtype, epilogue, suite);
  auto* workloads =
      command
          .add_option("--workloads", selection.workloads_path, "Its workloads, one on each line")
          ->type_name("FILE")
          ->needs(definition);
  definition->needs(workloads);
}

CLI::Option* add_plan_option(CLI::App& command, Request& request) {
  return command
      .add_option("--plan", request.settings.plan,
                  "Force a kernel or a plan. Plan names may change in any release")
      ->type_name("NAME");
}

CLI::App& add_measuring_command(CLI::App& app, const std::string& name, Command which,
                                const std::string& help, Request& request) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&request, which] { request.settings.command = which; });
  add_case_options(command, request.selection);
  add_choice(command, "--backend", request.backend,
             {{"auto", BackendChoice::kAuto},
              {"cuda", BackendChoice::kCuda},
              {"cpu", BackendChoice::kCpu}},
             "auto takes the GPU if there is one");
  add_path(command, "--json", request.record_path, "Save a record of the run");
  return command;
}

void add_timing_options(CLI::App& command, Request& request) {
  Protocol& protocol = request.settings.protocol;
  add_choice(command, "--mode", protocol.mode, {{"cold", Mode::kCold}, {"graph", Mode::kGraph}},
             "The official protocol, or back to back in a CUDA graph");
  add_choice(command, "--timer", protocol.clock,
             {{"cupti", Clock::kCupti}, {"events", Clock::kEvents}}, "The clock of --mode cold");
  add_number(command, "--warmups", request.warmups, 0, kMostRepeats, "Untimed calls");
  add_number(command, "--iterations", request.iterations, 1, kMostRepeats, "Timed calls");
}

void add_peers_option(CLI::App& command, Settings& settings) {
  std::vector<std::string> words = settings.peers;
  words.emplace_back("none");
  const auto keep = [&settings](const std::vector<std::string>& wanted) {
    std::erase_if(settings.peers, [&](const std::string& peer) {
      return std::ranges::find(wanted, peer) == wanted.end();
    });
  };
  command.add_option_function<std::vector<std::string>>("--peers", keep, "What to time beside us")
      ->delimiter(',')
      ->check(CLI::IsMember(words))
      ->default_str("all");
}

std::string gpu_only_flag(const CLI::App& bench, const Settings& settings) {
  if (bench.count("--peers") > 0 && !settings.peers.empty()) return "--peers";
  if (bench.count("--mode") > 0) return "--mode";
  return bench.count("--timer") > 0 ? "--timer" : "";
}

int run(int argc, char** argv) {
  Request request;
  request.arguments.assign(argv + 1, argv + argc);
  CLI::App app("Checks, times and explains solgemm's C = A * B^T.", "solgemm");
  app.set_version_flag("--version", std::string("solgemm ") + solgemm_version());
  app.require_subcommand(0, 1);

  CLI::App& verify = add_measuring_command(app, "verify", Command::kVerify,
                                           "Check results against independent references", request);
  add_plan_option(verify, request);

  CLI::App& bench = add_measuring_command(app, "bench", Command::kBench,
                                          "Check, then time against cuBLAS and the floor", request);
  add_plan_option(bench, request);
  add_timing_options(bench, request);
  add_peers_option(bench, request.settings);

  CLI::App& tune = add_measuring_command(app, "tune", Command::kTune,
                                         "Time every plan that fits each case", request);
  add_timing_options(tune, request);

  CLI::App& explanation = *app.add_subcommand("explain", "Print the plan for a case; needs no GPU");
  add_case_options(explanation, request.selection);
  add_plan_option(explanation, request)->envname("SOLGEMM_PLAN");  // as the library would
  explanation
      .add_option("--gpu", request.gpu_name,
                  "Plan for this card; by default this machine's, or h100")
      ->check(CLI::IsMember({"h100", "h200", "b200"}));

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(std::string(error.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty()) {
    throw std::runtime_error("name a command: verify, bench, tune or explain (see --help)");
  }
  if (explanation.parsed()) {
    explain(request);
    return 0;
  }
  request.gpu_only_flag = gpu_only_flag(bench, request.settings);
  return measure(request) ? 0 : kCheckFailed;
}

}  // namespace
}  // namespace solgemm::cli

int main(int argc, char** argv) {
  try {
    return solgemm::cli::run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("solgemm: too little memory for these cases\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "solgemm: %s\n", error.what());
  }
  return solgemm::cli::kCouldNotRun;
}
