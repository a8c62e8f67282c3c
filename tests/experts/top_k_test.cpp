#include "experts/top_k.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "cpu/numbers.h"
#include "cuda_backend.h"
#include "support/backend.h"

namespace solgemm::test {
namespace {

using internal::experts::LogitType;
using internal::experts::TopK;

constexpr int kUntouched = 77;

// With a few values past its end, which must stay as they are.
template <typename Value>
class OnGpu {
 public:
  explicit OnGpu(std::vector<Value> values) : values_(std::move(values)) {
    values_.resize(values_.size() + kGuard + (values_.size() % 2), kUntouched);
    data_ = memory_.allocate(elements());
    memory_.copy(data_.get(), reinterpret_cast<const uint16_t*>(values_.data()), elements());
  }

  [[nodiscard]] Value* data() const { return reinterpret_cast<Value*>(data_.get()); }

  const std::vector<Value>& download() {
    memory_.copy(reinterpret_cast<uint16_t*>(values_.data()), data_.get(), elements());
    for (size_t i = values_.size() - kGuard; i < values_.size(); ++i)
      EXPECT_EQ(values_[i], kUntouched);
    return values_;
  }

 private:
  static constexpr size_t kGuard = 128;

  [[nodiscard]] int64_t elements() const { return std::ssize(values_) * sizeof(Value) / 2; }

  Memory memory_{SOLGEMM_CUDA};
  std::vector<Value> values_;
  std::shared_ptr<uint16_t> data_;
};

struct Choices {
  std::vector<int32_t> ids;
  std::vector<float> weights;
};

// The logits must be exact in the type.
Choices run(TopK top_k, const std::vector<float>& logits,
            const std::vector<uint8_t>& padding = {}) {
  std::vector<uint16_t> narrow(logits.size());
  std::ranges::transform(logits, narrow.begin(), [&](float logit) {
    return internal::from_float(logit, top_k.type == LogitType::kF16 ? SOLGEMM_F16 : SOLGEMM_BF16);
  });
  const OnGpu wide_logits(logits);
  const OnGpu narrow_logits(narrow);
  const OnGpu is_padding(padding);
  const size_t slots = static_cast<size_t>(top_k.tokens) * top_k.top_k;
  OnGpu ids(std::vector<int32_t>(slots, kUntouched));
  OnGpu weights(std::vector<float>(slots, kUntouched));
  top_k.logits = narrow_logits.data();
  if (top_k.type == LogitType::kF32) top_k.logits = wide_logits.data();
  if (!padding.empty()) top_k.is_padding = reinterpret_cast<const bool*>(is_padding.data());
  top_k.ids = ids.data();
  top_k.weights = weights.data();
  launch(top_k, internal::current_gpu(), nullptr);
  Choices choices{ids.download(), weights.download()};
  choices.ids.resize(slots);
  choices.weights.resize(slots);
  return choices;
}

void expect_right(const TopK& top_k, std::mt19937& random) {
  std::vector<float> logits(static_cast<size_t>(top_k.tokens) * top_k.experts);
  std::uniform_int_distribution sixteenths(-128, 128);  // so that many are equal
  for (float& logit : logits) logit = static_cast<float>(sixteenths(random)) / 16;
  const Choices found = run(top_k, logits);
  for (int64_t token = 0; token < top_k.tokens; ++token) {
    const float* row = &logits[token * top_k.experts];
    std::vector<int> order(top_k.experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [row](int expert) { return std::pair(-row[expert], expert); });
    if (top_k.renormalize) order.resize(top_k.top_k);
    double sum = 0;
    for (const int expert : order) sum += std::exp(double{row[expert]});
    for (int slot = 0; slot < top_k.top_k; ++slot) {
      const double weight = std::exp(double{row[order[slot]]}) / sum;
      ASSERT_EQ(found.ids[(token * top_k.top_k) + slot], order[slot]);
      ASSERT_NEAR(found.weights[(token * top_k.top_k) + slot], weight, 1e-6 * weight);
    }
  }
}

TEST(SanitizeTopK, ChoosesTheLargestAndTheFirstOfEquals) {
  SOLGEMM_NEED_GPU();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const int experts : {1, 8, 33, 128, 129, 256, 384, 1024}) {
    for (const LogitType type : {LogitType::kF16, LogitType::kBf16, LogitType::kF32}) {
      for (const bool renormalize : {false, true}) {
        const int slots = std::uniform_int_distribution(1, TopK::kMostSlots)(random);
        expect_right({7, experts, std::min(slots, experts), type, renormalize}, random);
      }
    }
  }
}

TEST(SanitizeTopK, GivesDistinctExpertsAndNoNanForAnyLogits) {
  SOLGEMM_NEED_GPU();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const Choices found = run({.tokens = 5, .experts = 3, .top_k = 2},
                            {kNan, kNan, kNan,                    //
                             -kInfinity, -kInfinity, -kInfinity,  //
                             1, kInfinity, 2,                     //
                             -0.0F, -kInfinity, 0,                //
                             1, 2, 3},
                            {0, 0, 0, 0, 1});
  EXPECT_EQ(found.ids, (std::vector{0, 1, 0, 1, 1, 2, 0, 2, -1, -1}));
  EXPECT_EQ(found.weights, (std::vector<float>{0, 0, 0, 0, 0, 0, 0.5, 0.5, 0, 0}));
}

}  // namespace
}  // namespace solgemm::test
