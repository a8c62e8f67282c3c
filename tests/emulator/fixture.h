#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "emulator/controls.h"
#include "support/checks.h"

namespace solgemm::test {

class EmulatorTest : public testing::Test {
 protected:
  void SetUp() override { emulator::controls = {.card = emulator::kSmallHopper}; }
  void TearDown() override { emulator::controls = {}; }

  static const emulator::Usage& usage() { return emulator::controls.usage; }
};

// The back end with only its plans whose names hold `word`.
inline Backend only(const std::string& word, Backend backend) {
  backend.plans = [word, all = backend.plans](const solgemm_args& args) {
    std::vector<std::string> names = all(args);
    std::erase_if(names,
                  [&](const std::string& name) { return name.find(word) == std::string::npos; });
    return names;
  };
  return backend;
}

// The back end with its default plan and a spread of the others, `count` at most.
inline Backend sampled(size_t count, Backend backend) {
  backend.plans = [count, all = backend.plans](const solgemm_args& args) {
    const std::vector<std::string> names = all(args);
    std::vector<std::string> sample(std::min(count, names.size()));
    for (size_t i = 0; i < sample.size(); ++i) sample[i] = names[i * names.size() / sample.size()];
    return sample;
  };
  return backend;
}

// Each call may overlap a kernel that writes its tokens, its bias and its output. The case has
// SOLGEMM_CONSTANT_WEIGHTS.
inline Backend after_a_slow_kernel(Operands& operands) {
  Backend backend = gpu_backend();
  backend.run = [&operands, run = backend.run](const solgemm_args& args) {
    for (const GuardedMatrix* input : {&operands.a, &operands.bias}) {
      input->memory().fill_with_nan(input->data(), input->extent());
    }
    emulator::controls.previous_kernel = [&operands] {
      operands.a.upload();
      operands.bias.upload();
      operands.reset_outputs();
    };
    run(args);
  };
  return backend;
}

}  // namespace solgemm::test
