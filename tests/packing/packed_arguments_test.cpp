// Wrong packed buffers are refused by name, and nothing is written.
#include <functional>

#include "support/checks.h"

namespace solgemm::test {
namespace {

class PackedArguments : public BackendTest {
 protected:
  static Operands layer() {
    return {backend().memory,
            packed({.m = 3, .n = 16, .k = 72, .epilogue = SOLGEMM_GEGLU, .two_weights = true})};
  }

  static void expect_refused(solgemm_status status, const std::string& cause, const Operands& x) {
    EXPECT_EQ(status, SOLGEMM_INVALID_ARGUMENT) << cause;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, solgemm_last_error());
    for (const GuardedMatrix* matrix : {&x.b, &x.b_up, &x.c, &x.packed.front().buffer}) {
      EXPECT_TRUE(matrix->unchanged()) << cause;
    }
  }

  using Damage = std::function<void(solgemm_packed&)>;

  // Each with what the refusal says after the buffer's name.
  static std::vector<std::pair<Damage, std::string>> damages() {
    return {{[](solgemm_packed& p) { --p.rows; }, " is 15 x 72, expected 16 x 72"},
            {[](solgemm_packed& p) { p.columns = 64; }, " is 16 x 64, expected 16 x 72"},
            {[](solgemm_packed& p) { --p.bytes; }, " has "},
            {[](solgemm_packed& p) { ++p.used_bytes; }, " has "},
            {[](solgemm_packed& p) { p.bytes = p.used_bytes = 16; }, " has 16 bytes"},
            {[](solgemm_packed& p) { p.bytes = SIZE_MAX; }, " has 18446744073709551615 bytes"},
            {[](solgemm_packed& p) { p.backend ^= 1; }, " is on SOLGEMM_"},
            {[](solgemm_packed& p) { p.struct_size = 0; }, "'s struct_size is 0"},
            {[](solgemm_packed& p) { p.data = nullptr; }, "'s data is null"},
            {[](solgemm_packed& p) { p.data = static_cast<char*>(p.data) + 8; },
             "'s data is not aligned"}};
  }
};

TEST_P(PackedArguments, AWrongBufferInAProduct) {
  const Operands x = layer();
  for (const auto& [field, name] : {std::pair{&solgemm_args::b_packed, "b_packed"},
                                    {&solgemm_args::b_up_packed, "b_up_packed"}}) {
    for (const auto& [damage, cause] : damages()) {
      solgemm_args args = x.args();
      solgemm_packed wrong = *(args.*field);
      damage(wrong);
      args.*field = &wrong;
      expect_refused(solgemm_gemm(&args), name + cause, x);
    }
  }
}

TEST_P(PackedArguments, AWrongBufferToUnpack) {
  const Operands x = layer();
  const solgemm_dense target = dense_view(x.b_up);
  for (const auto& [damage, cause] : damages()) {
    solgemm_packed wrong = x.packed.front().view;
    damage(wrong);
    expect_refused(solgemm_unpack(&wrong, &target), "packed" + cause, x);
  }
}

TEST_P(PackedArguments, HostMemoryThatClaimsToBeOnTheGpu) {
  if (!backend().on_gpu()) GTEST_SKIP() << "the CPU cannot tell";
  const Operands x = layer();
  const Operands on_host(Memory(SOLGEMM_CPU), x.spec());
  solgemm_packed wrong = on_host.packed.front().view;
  wrong.backend = SOLGEMM_CUDA;
  solgemm_args args = x.args();
  args.b_packed = &wrong;
  expect_refused(solgemm_gemm(&args), "b_packed", x);
  const solgemm_dense target = dense_view(x.b_up);
  expect_refused(solgemm_unpack(&wrong, &target), "packed", x);
}

TEST_P(PackedArguments, FieldsThatContradictEachOther) {
  const Operands x = layer();
  const auto refused_after = [&](const auto& change, const std::string& cause) {
    solgemm_args args = x.args();
    change(args);
    expect_refused(solgemm_gemm(&args), cause, x);
  };
  refused_after([&](solgemm_args& args) { args.b = x.b.data(); }, "b and b_packed");
  refused_after([&](solgemm_args& args) { args.b_up = x.b_up.data(); }, "b_up is set");
  refused_after([](solgemm_args& args) { args.b_packed = nullptr; }, "b_up_packed is set");
  refused_after([](solgemm_args& args) { args.epilogue = SOLGEMM_LINEAR; }, "b_up_packed is set");
  refused_after([](solgemm_args& args) { args.b_up_packed = nullptr; }, "expected 32 x 72");
  refused_after([](solgemm_args& args) { args.dtype = SOLGEMM_F16; }, "dtype");
  refused_after([](solgemm_args& args) { args.c = args.b_packed->data; }, "c overlaps b_packed");
}

TEST_P(PackedArguments, TooLittleRoomToPack) {
  const Operands x = layer();
  const solgemm_dense other_weights = dense_view(x.b_up);
  solgemm_packed small{};
  small.struct_size = sizeof small;
  ASSERT_EQ(solgemm_packed_size(&other_weights, &small.bytes), SOLGEMM_OK);
  small.bytes = std::min(small.bytes - 1, x.packed.front().view.bytes);
  small.data = x.packed.front().buffer.data();
  expect_refused(solgemm_pack(&other_weights, &small), "packed has " + std::to_string(small.bytes),
                 x);
  EXPECT_EQ(small.rows, 0);
}

// As a program passes it that was built against a later release.
TEST_P(PackedArguments, ALongerStructWorksWhileItsNewFieldsAreZero) {
  Operands x = layer();
  struct {
    solgemm_packed known;
    int64_t added;
  } later{};
  later.known.struct_size = sizeof later;
  later.known.data = x.packed.front().view.data;
  later.known.bytes = x.packed.front().view.bytes;
  const solgemm_dense dense = dense_view(x.b);
  solgemm_args args = x.args();
  args.b_packed = &later.known;

  ASSERT_EQ(solgemm_pack(&dense, &later.known), SOLGEMM_OK) << solgemm_last_error();
  EXPECT_EQ(later.known.struct_size, sizeof later);
  EXPECT_EQ(solgemm_unpack(&later.known, &dense), SOLGEMM_OK);
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_OK);
  EXPECT_TRUE(x.check());

  later.added = 1;
  EXPECT_EQ(solgemm_pack(&dense, &later.known), SOLGEMM_UNSUPPORTED);
  EXPECT_EQ(solgemm_unpack(&later.known, &dense), SOLGEMM_UNSUPPORTED);
  EXPECT_EQ(solgemm_gemm(&args), SOLGEMM_UNSUPPORTED);
}

TEST_P(PackedArguments, WrongDenseWeights) {
  const Operands x = layer();
  const auto refused_after = [&](const auto& change, const std::string& cause) {
    solgemm_dense dense = dense_view(x.b_up);
    change(dense);
    solgemm_packed buffer = x.packed.front().view;
    size_t bytes = 7;
    expect_refused(solgemm_packed_size(&dense, &bytes), cause, x);
    EXPECT_EQ(bytes, 7);
    expect_refused(solgemm_pack(&dense, &buffer), cause, x);
    expect_refused(solgemm_unpack(&buffer, &dense), cause, x);
  };
  refused_after([](solgemm_dense& dense) { dense.dtype = SOLGEMM_F16; }, "only bf16 can be packed");
  refused_after([](solgemm_dense& dense) { dense.dtype = 2; }, "dtype is 2");
  refused_after([](solgemm_dense& dense) { dense.backend = 2; }, "backend is 2");
  refused_after([](solgemm_dense& dense) { dense.rows = -1; }, "rows is -1");
  refused_after([](solgemm_dense& dense) { dense.columns = -1; }, "columns is -1");
  refused_after([](solgemm_dense& dense) { dense.stride = 71; }, "stride is 71");
  refused_after([](solgemm_dense& dense) { dense.data = nullptr; }, "is null");
  refused_after([](solgemm_dense& dense) { dense.struct_size = 8; }, "struct_size is 8");
}

TEST_P(PackedArguments, NullPointersAndOverlap) {
  const Operands x = layer();
  const solgemm_dense dense = dense_view(x.b);
  solgemm_packed buffer = x.packed.front().view;
  expect_refused(solgemm_packed_size(nullptr, &buffer.bytes), "weights is null", x);
  expect_refused(solgemm_packed_size(&dense, nullptr), "bytes is null", x);
  expect_refused(solgemm_pack(nullptr, &buffer), "weights is null", x);
  expect_refused(solgemm_pack(&dense, nullptr), "packed is null", x);
  expect_refused(solgemm_unpack(nullptr, &dense), "packed is null", x);
  expect_refused(solgemm_unpack(&buffer, nullptr), "weights is null", x);
  buffer.data = x.b.data();
  expect_refused(solgemm_pack(&dense, &buffer), "overlaps", x);
  expect_refused(solgemm_unpack(&buffer, &dense), "overlaps", x);
}

SOLGEMM_TEST_ON(PackedArguments, cpu_backend(), gpu_backend());

}  // namespace
}  // namespace solgemm::test
