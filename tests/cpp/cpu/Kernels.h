// Kernels from IR text, and their comparison with the interpreter.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "check/interpreter/Interpreter.h"
#include "cpu/Backend.h"
#include "ir/Text.h"
#include "ir/Verifier.h"
#include "support/RunKernel.h"

namespace unweave::test {

using BlockShape = std::array<uint32_t, 3>;

/// The body sees the buffers %x and %y, the number %n, the thread's linear index in its block %t and in the grid %i,
/// and %mine, which points to its four bytes of %y. The last parameter is there to choose the width of the indices.
inline std::unique_ptr<ir::Function> kernelOf(std::string_view body, BlockShape block) {
  auto [x, y, z] = block;
  std::string thread = y * z == 1 ? "%t = add %tx, 0:i32 : i32"
                                  : fmt::format(R"(%plane = mul %tz, {}:i32 : i32
                                                   %row = add %plane, %ty : i32
                                                   %rowStart = mul %row, {}:i32 : i32
                                                   %t = add %rowStart, %tx : i32)",
                                                y, x);
  auto kernel = ir::parse(
      fmt::format(R"(kernel @k(%x: ptr<i32> noalias, %y: ptr<i32> noalias, %n: i32, %unused: ptr<i8>) block={}x{}x{} {{
                       %tx = thread_idx axis=0 : i32
                       %ty = thread_idx axis=1 : i32
                       %tz = thread_idx axis=2 : i32
                       {}
                       %block = block_idx axis=0 : i32
                       %blockStart = mul %block, {}:i32 : i32
                       %i = add %blockStart, %t : i32
                       %mine = ptr_add %y, %i scale=4 : ptr
                       {}
                     }})",
                  x, y, z, thread, x * y * z, body),
      "k.cu");
  ir::verify(*kernel);
  return kernel;
}

/// Sums the i32 named `from` over each group of `lanes` lanes.
inline std::string butterfly(std::string_view from, std::string_view to, unsigned lanes = 32) {
  std::string text, sum(from);
  for (unsigned bit = lanes / 2; bit != 0; bit /= 2) {
    std::string next = bit == 1 ? std::string(to) : fmt::format("{}.{}", to, bit);
    text += fmt::format("\n%{0}.x = shuffle_xor -1:i32, %{1}, {2}:i32, 32:i32 : i32\n%{0} = add %{1}, %{0}.x : i32\n",
                        next, sum, bit);
    sum = next;
  }
  return text;
}

/// An argument that is never touched, and that makes a launch use the narrow or the wide version.
inline runtime::Argument selecting(bool wideIndices) { return {0, {nullptr, wideIndices ? size_t{1} << 32 : 0}}; }

inline ir::Value* valueNamed(const ir::Function& kernel, std::string_view name) {
  ir::Value* found = nullptr;
  walk(kernel.body(), [&](const ir::Op& op) {
    for (const ir::Values& values : {op.results(), op.parent().arguments()})
      for (ir::Value* value : values)
        if (value->name == name) found = value;
  });
  if (!found) ir::internalError(fmt::format("there is no %{}", name));
  return found;
}

}  // namespace unweave::test
