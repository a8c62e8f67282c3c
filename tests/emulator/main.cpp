#include <gtest/gtest.h>

// The program also holds the GPU's own tests of the kernels. Most of those take minutes or hours on
// a CPU, so they run only if --gtest_filter names them.
int main(int argc, char** argv) {
  if (GTEST_FLAG_GET(filter) == "*") {
    GTEST_FLAG_SET(filter,
                   "Emulat*:Policies.*:SanitizeTail.*:SanitizeSplit.*:Split.APartMayBeEmpty:Tail."
                   "EveryPackedWidth:Tail.Lies*");
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
