#include <gmock/gmock.h>

#include "ir/Archive.h"
#include "ir/Clone.h"
#include "ir/Text.h"
#include "ir/Verifier.h"

namespace unweave::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kEverything =
    R"(func @"scale<float, 4>"(%n: i32, %x: ptr<f32> noalias, %s: ptr<16: f32@0, i32@8> into=1) {
  launch 4:i64, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {
    %i = thread_idx axis=1 : i32 @3:11
    %at = ptr_add %x, %i scale=4 bound=9 : ptr
    %go = slt 0:i32, %n : bool
    %sum, %count = loop %go, -0.0:f32, undef:i32 : f32, i32 (%s.1, %k) {
      %0 = load %at align=16 volatile : f32
      %1 = fma %0, 1e-30:f32, -inf:f32 : f32
      %2 = if %go : f32 {
        yield %1
      } else {
        yield 0x7fc00001:f32
      }
      yield false, %2, -7:i32
    }
    if %go {
      print %count "a \22%d\22\0a"
    }
  }
}
)";

TEST(Text, PrintsWhatItParsed) {
  auto function = parse(kEverything);
  verify(*function);
  EXPECT_EQ(print(*function, true), kEverything);
}

TEST(Text, ACloneOutlivesItsOriginal) {
  auto copy = clone(*parse(kEverything));
  verify(*copy);
  EXPECT_EQ(print(*copy, true), kEverything);
}

TEST(Text, RolesOutlastEveryCopy) {
  constexpr std::string_view kText =
      "func @f(%a: f32, %x: ptr, %d_a: f32 derivative_of=%a, %d_x: ptr<f32> noalias derivative_of=%x, %record: ptr "
      "residual=0, %saved: ptr residual=3, %bytes: i64 extent_of=%x, %most: i64 budget) {\n}\n";
  auto function = unpack<std::unique_ptr<Function>>(pack(clone(*parse(kText))));
  verify(*function);
  EXPECT_EQ(print(*function), kText);

  function->eraseParameter(2);
  verify(*function);
  EXPECT_EQ(function->parameterWith({Role::DerivativeOf, 0}), nullptr);
  EXPECT_EQ(function->parameterWith({Role::DerivativeOf, 1})->name, "d_x");
  EXPECT_EQ(function->parameterWith({Role::Budget})->name, "most");
  EXPECT_EQ(function->parametersOfKind(Role::Primal).size(), 2);
}

TEST(Text, ErrorsNameTheLine) {
  EXPECT_THAT([] { parse("func @f() {\n  %a = add %b, 1:i32 : i32\n}"); },
              ThrowsMessage<Error>(HasSubstr("<ir>:2: error: '%b' is not defined")));
  EXPECT_THAT([] { parse("func @f() {\n\n  jump\n}"); },
              ThrowsMessage<Error>(HasSubstr("<ir>:3: error: unknown operation 'jump'")));
  EXPECT_THROW(parse("func @f() {"), Error);
}

TEST(Verifier, RejectsInvalidIr) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"func @f() {\n %a = add 1:i32, 1:i64 : i32\n}", "wrong types"},
      {"func @f() {\n %a = zext 1:i64 : i32\n}", "wrong types"},
      {"func @f() {\n %a = if true : i32 {\n yield 1:i32\n }\n}", "wrong types"},
      {"func @f() {\n if true {\n %a = not true : bool\n }\n %b = not %a : bool\n}", "not in scope"},
      {"func @f() {\n barrier\n}", "outside a kernel"},
      {"kernel @f() {\n %p = alloc 4:i64 : ptr\n}", "inside a kernel"},
      {"kernel @f() {\n if true {\n %p = local 4:i64 : ptr\n }\n}", "top level"},
      {"kernel @f() {\n %t = tape : tape\n push %t, 1:i32\n %v = pop %t : f32\n}", "wrong types"},
      {"func @f(%p: ptr) {\n copy %p, %p, 4:i32\n}", "wrong types"},
      {"kernel @f(%p: ptr) {\n %a, %b = load %p align=4 : f32, f32\n}", "wrong types"},
      {"kernel @f(%p: ptr) {\n store %p, 1:i32, 1.0:f32 align=8\n}", "wrong types"},
      {"func @f(%n: i64) {\n launch %n, %n, %n, %n, %n, %n, %n, %n {\n barrier\n }\n}", "wrong types"},
      {"func @f(%n: i64) {\n launch %n, %n {\n }\n}", "wrong types"},
      {"func @f() {\n fail 1:i64\n}", "wrong types"},
      {"func @f() {\n if true summed {\n }\n}", "attribute 'summed'"},
      {"func @f() {\n if true index_width {\n }\n}", "attribute 'index_width'"},
      {"func @f() {\n fail gradient\n}", "attribute 'gradient'"},
      {"func @f() {\n print axis=2\n}", "attribute 'axis'"},
      {"func @f(%p: ptr) {\n store %p, 1:i32 \"carry\"\n}", "attribute 'text'"},
      {"func @f(%a: ptr residual=0, %b: ptr residual=0) {\n}", "%b may not have its role"},
      {"func @f(%a: ptr budget) {\n}", "%a may not have its role"},
      {"func @f(%a: f32, %b: f64 derivative_of=%a) {\n}", "%b may not have its role"},
      {"func @f(%a: f32, %b: i64 residual=0) {\n}", "%b may not have its role"},
      {"func @f(%a: ptr residual=0, %b: ptr derivative_of=%a) {\n}", "%b may not have its role"},
      {"kernel @f(%a: ptr residual=0) {\n}", "%a may not have its role"},
  };
  for (const auto& [text, problem] : cases)
    EXPECT_THAT([&] { verify(*parse(text)); }, ThrowsMessage<Error>(HasSubstr(problem))) << text;
}

}  // namespace
}  // namespace unweave::ir
