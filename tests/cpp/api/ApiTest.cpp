// The public API as a C++ program uses it. The Python tests cover its behaviour in full.
#include <gmock/gmock.h>

#include "unweave/Module.h"

namespace unweave {
namespace {

using testing::ElementsAre;

Array viewOf(std::vector<float>& values) {
  return {.data = values.data(), .type = {DataType::Kind::Float, sizeof(float)}, .shape = {values.size()}};
}

std::vector<float> floatsIn(const Value& value) {
  const auto& array = std::get<Array>(value);
  const auto* data = static_cast<const float*>(array.data);
  return {data, data + array.count()};
}

Entry scale(int64_t threads) {
  std::string text =
      "__global__ void scale(const float* x, float a, float* y) { y[threadIdx.x] = a * x[threadIdx.x]; }";
  return Module::compile(text, "scale.cu")["scale"].withShape({.block = {threads, 1, 1}});
}

TEST(Api, DifferentiatesInBothModes) {
  std::vector<float> x = {1, 2}, y = {0, 0}, seed = {10, 100};
  Arguments arguments = {.positional = {viewOf(x), 3.0}, .named = {{"y", viewOf(y)}}};
  Entry entry = scale(2);
  EXPECT_THAT(floatsIn(entry.jvp(arguments, {{"x", viewOf(seed)}, {"a", 1.0}})[0].value), ElementsAre(31, 302));
  EXPECT_THAT(y, ElementsAre(3, 6));

  Record gradients = entry.vjp(arguments, {.wrt = Names{"x", "a"}})({{"y", viewOf(seed)}});
  EXPECT_THAT(floatsIn(gradients[0].value), ElementsAre(30, 300));
  EXPECT_EQ(std::get<double>(gradients[1].value), 210);
}

TEST(Api, ThrowsItsOwnErrors) {
  std::vector<float> x = {1};
  EXPECT_THROW(Module::compile("__global__ void k() { undeclared(); }", "k.cu")["k"], CompileError);
  EXPECT_THROW(scale(1)({{viewOf(x)}}), ArgumentError);
  EXPECT_THROW(scale(2048)({{viewOf(x), 1.0, viewOf(x)}}), LaunchError);
}

}  // namespace
}  // namespace unweave
