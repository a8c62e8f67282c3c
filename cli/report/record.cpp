#include "report/record.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "report/build_info.h"
#include "report/score.h"
#include "report/summary.h"

namespace solgemm::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;

// To the nanosecond, for a time in microseconds.
double rounded(double value, double scale = 1e3) { return std::round(value * scale) / scale; }
double rounded_ratio(double value) { return rounded(value, 1e5); }

template <typename Value>
void put_if_known(Json& object, const char* key, const std::optional<Value>& value) {
  if (value) object[key] = *value;
}

const char* name_of(Command command) {
  if (command == Command::kVerify) return "verify";
  return command == Command::kBench ? "bench" : "tune";
}

const char* name_of(Mode mode) {
  if (mode == Mode::kCold) return "cold";
  return mode == Mode::kGraph ? "graph" : "plain";
}

const char* name_of(Clock clock) {
  if (clock == Clock::kCupti) return "cupti";
  return clock == Clock::kEvents ? "events" : "wall";
}

Json json_of(const BuildInfo& build) {
  return {{"version", solgemm_version()},
          {"commit", build.commit.empty() ? Json() : Json(build.commit)},
          {"dirty", build.dirty}};
}

Json json_of(const Device& device) {
  Json json{{"backend", device.backend()}, {"name", device.name}};
  if (!device.gpu) return json;
  const GpuFacts& gpu = *device.gpu;
  json["compute_capability"] = gpu.compute_capability;
  json["sm_count"] = gpu.sm_count;
  json["l2_bytes"] = gpu.l2_bytes;
  json["memory_bytes"] = gpu.memory_bytes;
  json["cuda_runtime"] = gpu.cuda_runtime;
  json["cublas"] = gpu.cublas;
  put_if_known(json, "driver", gpu.driver);
  put_if_known(json, "max_sm_clock_mhz", gpu.max_sm_clock_mhz);
  put_if_known(json, "memory_clock_mhz", gpu.memory_clock_mhz);
  put_if_known(json, "power_limit_w", gpu.power_limit_w);
  return json;
}

Json json_of(const Protocol& protocol) {
  Json json{{"mode", name_of(protocol.mode)},
            {"timer", name_of(protocol.clock)},
            {"warmups", protocol.repeats.warmups},
            {"iterations", protocol.repeats.iterations}};
  put_if_known(json, "peak_tflops", protocol.peak_tflops);
  return json;
}

Json json_of(const Comparison& comparison) {
  return {{"elements", comparison.elements},
          {"non_finite", comparison.non_finite},
          {"outside_tolerance", comparison.outside_tolerance},
          {"outside_bound", comparison.outside_bound},
          {"worst_error", rounded(comparison.worst_error, 1e9)},
          {"worst_share", rounded_ratio(comparison.worst_share)},
          {"worst_summation_share", rounded_ratio(comparison.worst_summation_share)}};
}

Json json_of(const std::vector<Timing>& timings) {
  Json all = Json::object();
  for (const Timing& timing : timings) {
    Json& json = all[timing.name];
    json["median_us"] = rounded(timing.median_us);
    if (timing.modelled) json["modelled"] = true;
    if (!timing.kernels.empty()) json["kernels"] = timing.kernels;
    for (const double sample : timing.samples_us) {
      json["samples_ns"].push_back(std::llround(sample * 1e3));
    }
  }
  return all;
}

Json json_of(const CaseResult& result) {
  const Case& problem = result.problem;
  Json check{{"passed", result.passed()},
             {"accurate", result.accurate()},
             {"fp64", json_of(result.verdict.fp64)}};
  if (result.verdict.cublas) check["cublas"] = json_of(*result.verdict.cublas);
  check["variants"] = result.verdict.variants;
  check["differing"] = result.verdict.differing;

  Json json{{"m", problem.m},
            {"n", problem.weight_rows()},
            {"k", problem.k},
            {"dtype", cli::name_of(problem.dtype)},
            {"out_dtype", problem.f32_output ? "fp32" : cli::name_of(problem.dtype)},
            {"epilogue", epilogue_name(problem)},
            {"weights", problem.packed ? "packed" : "dense"},
            {"plan", result.plan},
            {"check", check}};
  if (problem.packed) {
    json["packed_bytes"] = result.packed_bytes;
    json["exceptions"] = result.exceptions;
  }
  put_if_known(json, "sm_clock_mhz", result.sm_clock_mhz);
  if (!result.timings.empty()) json["timings"] = json_of(result.timings);
  if (!result.candidates.empty()) json["candidates"] = json_of(result.candidates);
  return json;
}

Json json_of(const Speedup& speedup) {
  Json json{{"ratio", rounded_ratio(speedup.ratio.value)}};
  if (const auto interval = speedup.ratio.interval_95()) {
    json["low"] = rounded_ratio(interval->low);
    json["high"] = rounded_ratio(interval->high);
  }
  json["cases_faster"] = speedup.cases_faster;
  json["worst"] = rounded_ratio(speedup.worst);
  json["worst_m"] = speedup.worst_case.m;
  json["worst_n"] = speedup.worst_case.weight_rows();
  json["worst_k"] = speedup.worst_case.k;
  return json;
}

Json summary_json(const Run& run) {
  const Summary summary = summarise(run.cases);
  Json json{{"cases", summary.cases}, {"geomean_us", Json::object()}, {"speedup", Json::object()}};
  for (const auto& [name, mean] : summary.geomean_us) json["geomean_us"][name] = rounded(mean);
  for (const Speedup& speedup : summary.speedups) json["speedup"][speedup.peer] = json_of(speedup);
  if (summary.constant_weights) json["constant_weights"] = json_of(*summary.constant_weights);
  if (summary.over_floor) json["over_floor"] = rounded_ratio(*summary.over_floor);
  put_if_known(json, "sol_score", sol_score(run));
  return json;
}

// A path among the arguments need not be UTF-8.
std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string record_text(const Run& run) {
  const OfficialProblem* problem = problem_of(run.cases);
  // In version 1, "official" means the default problem and no other.
  const char* suite = problem == &default_problem() ? "official" : "custom";
  Json head{{"format", "solgemm-run"},         {"version", kVersion},
            {"command", name_of(run.command)}, {"arguments", run.arguments},
            {"started_at", run.started_at},    {"build", json_of(build_info())},
            {"device", json_of(run.device)},   {"suite", suite},
            {"passed", run.passed()},          {"complete", run.complete()}};
  if (problem != nullptr) head["problem"] = problem->name;
  if (run.command != Command::kVerify) head["protocol"] = json_of(run.protocol);
  if (run.command == Command::kBench) head["summary"] = summary_json(run);

  // A line for each key and each case: small, and still readable in a diff.
  std::string text = "{\n";
  for (const auto& [key, value] : head.items())
    text += "\"" + key + "\":" + one_line(value) + ",\n";
  text += "\"cases\":[\n";
  for (const CaseResult& result : run.cases) {
    text += one_line(json_of(result)) + (&result == &run.cases.back() ? "\n" : ",\n");
  }
  return text + "]}\n";
}

}  // namespace solgemm::cli
