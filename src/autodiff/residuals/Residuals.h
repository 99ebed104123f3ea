// What the parts of reverse mode share as they build the forward function and its residuals.
#pragma once

#include "autodiff/Autodiff.h"
#include "ir/Clone.h"

namespace unweave::autodiff {

/// Residuals that are kept all together or not at all.
struct Demand {
  struct Size {
    unsigned residual;
    ir::Value* bytes;  ///< An i64 of the host, which is positive.
  };

  ir::Value* isPossible;  ///< A boolean of the host, computed after the sizes and outside every loop.
  std::vector<Size> sizes;
  bool needsRoom = true;  ///< Whether they count against the size of the arguments.
};

/// A forward function, and what it would like to keep. If it keeps buffers, their demand comes first.
struct ForwardFunction {
  std::unique_ptr<ir::Function> function;
  std::vector<Demand> demands;
};

/// A copy of a function, with what each value became.
struct FunctionCopy {
  explicit FunctionCopy(const ir::Function& original);

  std::unique_ptr<ir::Function> function;
  ir::Cloner values;
};

/// The parameter of a function for the residual with this number. It is added if there is none.
ir::Value* residualParameter(ir::Function& function, const std::vector<Residual>& residuals, unsigned number,
                             const ir::Layout& layout);
/// The parameter of a function that has the same role as one of another. It is added if there is none.
ir::Value* parameterLike(ir::Function& function, const ir::Value* other);
/// Copies the body of a function that has the same primal parameters. The others go by their roles.
void inlineByRoles(const ir::Function& version, const ir::Builder& at, ir::Cloner values);

/// Whether the caller has given memory for a residual.
ir::Value* emitIsKept(const ir::Builder& at, ir::Value* residual);

/// Lists the arguments that a finished backward function reads.
void addArgumentsRead(ReverseMode& mode);

}  // namespace unweave::autodiff
