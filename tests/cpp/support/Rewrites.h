#pragma once

#include <gtest/gtest.h>

#include "ir/Text.h"
#include "ir/Verifier.h"

namespace unweave {

/// The text of a function with names that do not depend on how it was made.
inline std::string anonymous(const ir::Function& function) {
  ir::walk(function.body(), [](const ir::Op& op) {
    for (ir::Value* result : op.results()) result->name.clear();
    for (const auto& region : op.regions())
      for (ir::Value* argument : region->arguments()) argument->name.clear();
  });
  return ir::print(function);
}

/// Expects `pass` to turn one body of a kernel with these parameters into the other.
template <class Pass>
void expectRewrite(Pass&& pass, const std::string& parameters, const std::string& before, const std::string& after) {
  auto kernel = [&](const std::string& body) { return ir::parse("kernel @k(" + parameters + ") {\n" + body + "\n}"); };
  auto function = kernel(before);
  ir::verify(*function);
  pass(*function);
  ir::verify(*function);
  EXPECT_EQ(anonymous(*function), anonymous(*kernel(after)));
}

}  // namespace unweave
