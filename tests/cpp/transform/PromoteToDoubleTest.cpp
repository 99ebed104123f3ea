#include "transform/prepare/PromoteToDouble.h"

#include "support/Rewrites.h"

namespace unweave::transform {
namespace {

Promoted expectWidened(std::string_view before, std::string_view after) {
  Promoted widened = promoteToDouble(*ir::parse(before));
  ir::verify(*widened.function);
  EXPECT_EQ(anonymous(*widened.function), anonymous(*ir::parse(after)));
  return widened;
}

TEST(PromoteToDouble, ScalesSizesAndOffsetsWhereTheyMeetMemory) {
  Promoted widened = expectWidened(R"(func @f(%x: ptr<f32>, %bytes: i64) {
    %t = alloc %bytes : ptr
    copy %t, %x, 8:i64
    %p = ptr_add %t, 1:i32 scale=4 : ptr
    %v = load %p : f32
    %half = fmul %v, 0.5:f32 : f32
    %d = float_cast %half : f64
    %n = ftos %d : i32
    store %x, %n
  })",
                                   R"(func @f(%x: ptr<f64>, %bytes: i64) {
    %spread = mul %bytes, 2:i64 : i64
    %t = alloc %spread : ptr
    copy %t, %x, 16:i64
    %p = ptr_add %t, 1:i32 scale=8 : ptr
    %v = load %p : f64
    %half = fmul %v, 0.5:f64 : f64
    %n = ftos %half : i32
    store %x, %n
  })");
  EXPECT_EQ(widened.spread, 2);
  EXPECT_FALSE(widened.narrowAt);
}

TEST(PromoteToDouble, BitsKeepTheirFormatAndAreReported) {
  Promoted widened = expectWidened(R"(func @f(%x: ptr<f32>, %a: f32) {
    %bits = bitcast %a : i32
    %back = bitcast %bits : f32 @3:1
    store %x, %back
  })",
                                   R"(func @f(%x: ptr<f64>, %a: f64) {
    %narrow = float_cast %a : f32
    %bits = bitcast %narrow : i32
    %back = bitcast %bits : f32
    %wide = float_cast %back : f64
    store %x, %wide
  })");
  EXPECT_EQ(widened.narrowAt.value_or(ir::Location()).line, 3);
}

}  // namespace
}  // namespace unweave::transform
