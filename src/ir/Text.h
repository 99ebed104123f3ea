// The IR as text:
//
//   func @scale(%n: i32, %x: ptr<f32> noalias) {
//     launch 4:i64, 1:i64, 1:i64, 32:i64, 1:i64, 1:i64, 0:i64 {
//       %i = thread_idx axis=0 : i32 @3:11
//       %at = ptr_add %x, %i scale=4 : ptr
//       %go = slt 0:i32, %n : bool
//       %sum, %count = loop %go, 0.0:f32, 0:i32 : f32, i32 (%s, %k) {
//         ...
//         yield %again, %s.1, %k.1
//       }
//     }
//   }
//
// A kernel starts `kernel @name(...) block=32x1x1 {`. `@3:11` is a line and a column, `ptr<16: f32@0, i32@8>` is the
// layout of a struct, and `;` starts a comment. A yield of nothing and an empty `else` are left out. A parameter that
// is not primal ends in its role, as in `%d_x: ptr<f32> noalias derivative_of=%x`.
#pragma once

#include "ir/IR.h"

namespace unweave::ir {

std::string print(const Function& function, bool withLocations = false);

/// Throws a compile error that names the line of the text. Locations refer to `fileName`.
std::unique_ptr<Function> parse(std::string_view text, std::string_view fileName = "<ir>");

}  // namespace unweave::ir
