// The command line's grammar. docs/cli.md is its manual.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <exception>
#include <map>
#include <new>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "commands.h"
#include "report/console.h"

namespace solgemm::cli {
namespace {

constexpr int kMostRepeats = 100000;

// Takes these words, and the other names of some of them, in any letter case.
CLI::Option* limit_to(CLI::Option* option, const std::vector<std::string>& words) {
  const std::map<std::string, std::string> aliases{
      {"float16", "fp16"}, {"f16", "fp16"}, {"half", "fp16"}, {"bfloat16", "bf16"},
      {"float32", "fp32"}, {"f32", "fp32"}, {"gpu", "cuda"},  {"geglu_tanh", "geglu-tanh"}};
  // The last transform runs first.
  return option->transform(CLI::IsMember(words, CLI::ignore_case))
      ->transform(CLI::Transformer(aliases, CLI::ignore_case).description(""));
}

template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

// An option whose words stand for values. The first is the default.
template <typename Value>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Value& target,
                        const Choices<Value>& choices, const std::string& help) {
  std::vector<std::string> words;
  words.reserve(choices.size());
  for (const auto& choice : choices) words.push_back(choice.first);
  const auto store = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &Choices<Value>::value_type::first)->second;
  };
  return limit_to(command.add_option_function<std::string>(flag, store, help), words)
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

CLI::Option* add_epilogue_option(CLI::App& command, Case& kind) {
  const auto store = [&kind](const std::string& word) {
    kind.with_bias = word == "bias";
    for (const solgemm_epilogue gate : common::kGates) {
      if (word == name_of(gate)) kind.epilogue = gate;
    }
  };
  std::vector<std::string> words{"none", "bias"};
  for (const solgemm_epilogue gate : common::kGates) words.emplace_back(name_of(gate));
  return limit_to(command.add_option_function<std::string>("--epilogue", store,
                                                           "What is fused after the product"),
                  words)
      ->default_str("none");
}

// Takes 7, 007 or the whole name, in any letter case.
CLI::Option* add_problem_option(CLI::App& command, Selection& selection) {
  std::vector<std::string> numbers;
  std::map<std::string, std::string> aliases;
  for (const OfficialProblem& problem : official_problems()) {
    const std::string& number = numbers.emplace_back(problem.number());
    aliases[problem.name] = number;
    for (std::string shorter = number; shorter.starts_with('0');) {
      aliases[shorter.erase(0, 1)] = number;
    }
  }
  const auto store = [&selection](const std::string& number) {
    selection.problem = &*std::ranges::find(official_problems(), number, &OfficialProblem::number);
  };
  return command
      .add_option_function<std::string>("--problem", store,
                                        "A SOL-ExecBench problem, by its number or its name")
      ->transform(CLI::IsMember(numbers))
      ->transform(CLI::Transformer(aliases, CLI::ignore_case).description(""))
      ->default_str(default_problem().number());
}

void add_case_options(CLI::App& command, Selection& selection) {
  Case& kind = selection.kind;
  command
      .add_option_function<std::string>(
          "--m", [&selection](const std::string& list) { selection.rows = parse_rows(list); },
          "Rows of A, such as 1,64 or 1-512 or 8-256:8")
      ->type_name("LIST");
  auto* n = add_number(command, "--n", selection.weight_rows, 1, INT32_MAX,
                       "Weight rows; a gated epilogue writes N/2 columns")
                ->default_str(std::to_string(default_problem().layer.n));
  auto* k = add_number(command, "--k", selection.k, 1, INT32_MAX, "Length of each sum")
                ->default_str(std::to_string(default_problem().layer.k));
  auto* dtype =
      add_choice(command, "--dtype", kind.dtype, {{"fp16", SOLGEMM_F16}, {"bf16", SOLGEMM_BF16}},
                 "Type of the inputs; bf16 by default for packed weights");
  auto* out_dtype = add_choice(command, "--out-dtype", kind.f32_output,
                               {{"same", false}, {"fp32", true}}, "Type of the output");
  auto* epilogue = add_epilogue_option(command, kind);
  add_choice(command, "--weights", kind.packed, {{"dense", false}, {"packed", true}},
             "packed is the lossless 12-bit form of bf16");
  auto* problem = add_problem_option(command, selection)->excludes(n, k);
  auto* suite = add_choice(command, "--suite", selection.suite,
                           {{"official", Suite::kOfficial},
                            {"models", Suite::kModels},
                            {"llama8b", Suite::kLlama8b},
                            {"narrow", Suite::kNarrow},
                            {"layers", Suite::kLayers}},
                           "The problem's cases; or, at 7 sizes, 13 layers of real models, Llama "
                           "8B's 4, or 41 of many shapes; or, at 3 sizes, 16 narrow layers")
                    ->excludes(n, k);
  auto* definition =
      add_path(command, "--definition", selection.definition_path, "A SOL-ExecBench definition")
          ->excludes(n, k, dtype, out_dtype, epilogue, problem, suite);
  auto* workloads =
      command
          .add_option("--workloads", selection.workloads_path, "Its workloads, one on each line")
          ->type_name("FILE")
          ->needs(definition);
  definition->needs(workloads);
}

// What depends on which flags were given.
void settle_case_options(const CLI::App& command, Selection& selection) {
  if (selection.kind.packed && command.count("--dtype") == 0) selection.kind.dtype = SOLGEMM_BF16;
  selection.epilogue_given = command.count("--epilogue") > 0;
  if (command.count("--problem") > 0 && selection.suite != Suite::kOfficial) {
    throw std::runtime_error("--problem excludes every --suite but official (see --help)");
  }
}

CLI::Option* add_plan_option(CLI::App& command, Request& request) {
  return command
      .add_option("--plan", request.settings.plan,
                  "Force a kernel or a plan. Plan names may change in any release")
      ->transform([](std::string name) {
        for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
        return name;
      })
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
  limit_to(command.add_option_function<std::vector<std::string>>("--peers", keep,
                                                                 "What to time beside us"),
           words)
      ->delimiter(',')
      ->default_str("all");
}

void add_tuning_options(CLI::App& command, Settings& settings) {
  command.add_option("--without", settings.without, "Plans to leave out, by name or shell pattern")
      ->delimiter(',')
      ->type_name("LIST");
  command.add_flag_callback(
      "--verbose", [&settings] { settings.announce = complain; },
      "Name each plan on standard error before and after its check");
}

std::string gpu_only_flag(const CLI::App& bench, const Settings& settings) {
  if (bench.count("--peers") > 0 && !settings.peers.empty()) return "--peers";
  if (bench.count("--mode") > 0) return "--mode";
  return bench.count("--timer") > 0 ? "--timer" : "";
}

Outcome run(int argc, char** argv) {
  Request request;
  request.arguments.assign(argv + 1, argv + argc);
  CLI::App app("Checks, times and explains solgemm's C = A * B^T.", "solgemm");
  app.set_version_flag("--version", std::string("solgemm ") + solgemm_version());
  app.ignore_case();
  app.option_defaults()->ignore_case();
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
                                         "Time the planner's shortlist of plans", request);
  add_timing_options(tune, request);
  add_tuning_options(tune, request.settings);

  CLI::App& explanation = *app.add_subcommand("explain", "Print the plan for a case; needs no GPU");
  add_case_options(explanation, request.selection);
  add_plan_option(explanation, request)->envname("SOLGEMM_PLAN");  // as the library would
  limit_to(explanation.add_option("--gpu", request.gpu_name,
                                  "Plan for this card; by default this machine's, or h100"),
           {"h100", "h200", "h20", "b200"});

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    std::ostringstream text;
    app.exit(help, text);
    print(text.str());
    return Outcome::kPassed;
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(std::string(error.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty()) {
    throw std::runtime_error("name a command: verify, bench, tune or explain (see --help)");
  }
  settle_case_options(*app.get_subcommands().front(), request.selection);
  if (explanation.parsed()) {
    explain(request);
    return Outcome::kPassed;
  }
  request.gpu_only_flag = gpu_only_flag(bench, request.settings);
  return measure(request);
}

}  // namespace
}  // namespace solgemm::cli

int main(int argc, char** argv) {
  namespace cli = solgemm::cli;
  cli::guard_streams();
  try {
    return static_cast<int>(cli::run(argc, argv));
  } catch (const std::bad_alloc&) {
    cli::complain("too little memory for these cases");
  } catch (const std::exception& error) {
    cli::complain(error.what());
  }
  return static_cast<int>(cli::Outcome::kCouldNotRun);
}
