#pragma once

#include <memory>

#include "ir/IR.h"

namespace unweave::transform {

/// The narrowest float that a function computes with or that its buffers hold; F64 if there is none.
ir::Type narrowestFloat(const ir::Function& function);

struct Promoted {
  std::unique_ptr<ir::Function> function;
  /// The scalar that lay at byte `offset` of a buffer now lies at `spread * offset`.
  unsigned spread = 1;
  /// Where a float is made from bits, if that happens. Such a value has only the precision that it had before.
  std::optional<ir::Location> narrowAt;
};

/// A copy of an entry in which every float is an f64, in registers and in memory, and nothing is printed. It means the
/// same as long as memory is read with the types with which it was written. Run before differentiation.
Promoted promoteToDouble(const ir::Function& entry);

}  // namespace unweave::transform
