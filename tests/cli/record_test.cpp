#include "report/record.h"

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "made_up_run.h"

namespace solgemm::cli {
namespace {

using nlohmann::json;

// Never edit the fixture: it stands for the records that people have kept.
TEST(Record, KeepsEveryKeyOfVersionOne) {
  const json stored = json::parse(std::ifstream(FIXTURES "/record-v1.json")).flatten();
  const json today = json::parse(record_text(made_up_run())).flatten();
  ASSERT_GT(stored.size(), 100);
  for (const auto& [key, value] : stored.items()) {
    ASSERT_TRUE(today.contains(key)) << key;
    if (key.starts_with("/build/")) continue;
    EXPECT_EQ(today[key].dump(), value.dump()) << key;
  }
}

TEST(Record, TellsOtherBitsFromWrongValues) {
  cli::Run run = made_up_run();
  run.command = Command::kVerify;
  run.cases = {made_up_case(1, {}), made_up_case(2, {})};
  for (CaseResult& result : run.cases) result.verdict.differing = {"hopper-second"};
  run.cases[1].verdict.fp64.outside_bound = 1;
  const json cases = json::parse(record_text(run))["cases"];
  EXPECT_EQ(cases[0]["check"]["passed"], false);
  EXPECT_EQ(cases[0]["check"]["accurate"], true);
  EXPECT_EQ(cases[1]["check"]["accurate"], false);
}

TEST(Record, OfTuningHasEveryCandidateAndNoSummary) {
  cli::Run run = made_up_run();
  run.command = Command::kTune;
  run.cases = {made_up_case(1, {steady("hopper-first", 100)})};
  run.cases[0].candidates = {steady("hopper-first", 101), steady("hopper-second", 120.0004)};
  const json record = json::parse(record_text(run));
  EXPECT_EQ(record["cases"][0]["candidates"]["hopper-second"]["median_us"].dump(), "120.0");
  EXPECT_EQ(record["cases"][0]["candidates"].size(), 2);
  EXPECT_FALSE(record.contains("summary"));
}

}  // namespace
}  // namespace solgemm::cli
