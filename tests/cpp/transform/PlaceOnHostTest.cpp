#include "transform/finish/PlaceOnHost.h"

#include <gtest/gtest.h>

#include "ir/Text.h"

namespace unweave::transform {
namespace {

/// The mnemonics of the operations that get the flag.
std::string placed(const std::string& body) {
  auto function = ir::parse("func @f(%x: ptr<f32> noalias, %c: bool) {\n%a = alloc 8:i64 : ptr\n" + body + "\n}");
  placeOnHost(*function);
  std::string flagged;
  ir::walk(function->body(), [&](const ir::Op& op) {
    if (op.hasFlag(ir::flag::OnHost)) flagged.append(op.info().mnemonic).append(" ");
  });
  return flagged;
}

TEST(PlaceOnHost, TakesWhatOnlyTheHostTouches) {
  EXPECT_EQ(placed(R"(fill %a, 0:i8, 8:i64
                      copy %a, %x, 4:i64
                      %v = load %a : f32
                      store %x, %v
                      copy %x, %a, 4:i64)"),
            "alloc fill copy load ");
}

TEST(PlaceOnHost, LeavesTheRestOnTheDevice) {
  std::string written = "store %a, 1.0:f32\n";
  EXPECT_EQ(placed("copy %a, %x, 8:i64\ncopy %x, %a, 8:i64"), "");
  EXPECT_EQ(placed(written + "launch 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 1:i64, 0:i64 {\n%v = load %a : f32\n}"), "");
  EXPECT_EQ(placed(written + "%either = select %c, %a, %x : ptr\n%v = load %either : f32"), "");
  EXPECT_EQ(placed(written + "store %x, %a"), "");
}

}  // namespace
}  // namespace unweave::transform
