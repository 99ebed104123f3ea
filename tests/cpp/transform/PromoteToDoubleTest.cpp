// What the pass reports beside the function. tests/ir has the functions.
#include "transform/prepare/PromoteToDouble.h"

#include <gtest/gtest.h>

#include "ir/Text.h"

namespace unweave::transform {
namespace {

TEST(PromoteToDouble, SpreadsFloatsByTwo) {
  Promoted promoted = promoteToDouble(*ir::parse(R"(func @f(%x: ptr<f32>) {
    %v = load %x : f32
    %half = fmul %v, 0.5:f32 : f32
    %d = float_cast %half : f64
    %n = ftos %d : i32
    store %x, %n
  })"));
  EXPECT_EQ(promoted.spread, 2);
  EXPECT_FALSE(promoted.narrowAt);
}

TEST(PromoteToDouble, ReportsAFloatThatIsMadeFromBits) {
  Promoted promoted = promoteToDouble(*ir::parse(R"(func @f(%x: ptr<f32>, %a: f32) {
    %bits = bitcast %a : i32
    %back = bitcast %bits : f32 @3:1
    store %x, %back
  })"));
  EXPECT_EQ(promoted.narrowAt.value_or(ir::Location()).line, 3);
}

}  // namespace
}  // namespace unweave::transform
