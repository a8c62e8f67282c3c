#include <gtest/gtest.h>

// The program also holds the GPU's own tests of the kernels. Most of those take minutes or hours on
// a CPU, so only these run unless --gtest_filter names others.
constexpr const char* kQuickTests =
    "Emulat*:"
    "ExpertsLayer.HasNoTokens*/gpu:"
    "PackedStack.*/gpu:"
    "PackedStack.ALayer*/portable:"
    "Policies.*:"
    "SanitizeExperts.*:"
    "SanitizeSplit.*:"
    "SanitizeTail.*:"
    "SanitizeTopK.*:"
    "Spill.AHeaderWithAWrongSeal*/gpu:"
    "Spill.AHeaderWithAWrongSeal*/portable:"
    "Spill.UnpacksAndGoesBackInline/gpu:"
    "Spill.UnpacksAndGoesBackInline/portable:"
    "Split.APartMayBeEmpty:"
    "Tail.EveryPackedWidth:"
    "Tail.LiesInTheLastOfSeveralBands";

int main(int argc, char** argv) {
  if (GTEST_FLAG_GET(filter) == "*") GTEST_FLAG_SET(filter, kQuickTests);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
