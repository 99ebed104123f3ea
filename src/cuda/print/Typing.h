#pragma once

#include <set>

#include "analysis/index/ConstantBounds.h"
#include "analysis/memory/PointsTo.h"
#include "cuda/print/CExpression.h"

namespace unweave::cuda {

/// Whether an operation reads its integer operands as signed. Nothing if it makes no difference.
std::optional<bool> signOfOperands(ir::Opcode opcode);

/// Chooses C++ types, which the IR does not have, so that few casts are needed. Any choice would be right.
class Typing {
 public:
  /// The types of the pointers to some objects.
  using Declared = std::unordered_map<const ir::Value*, CType>;

  Typing(const ir::Function& function, const analysis::PointsTo& pointsTo, const analysis::ConstantBounds& bounds,
         Declared declared);

  /// For one variable that holds these values.
  CType of(const ir::Values& values) const;
  /// The same, for a pointer that the source declared to point to `declared`, which may be null.
  CType ofPointer(const ir::Value* pointer, const ElementRef& declared) const;

 private:
  using TypeSet = std::set<ir::Type>;

  int votesForUnsigned(const ir::Value* value) const;
  bool isReadOnly(const ir::Value* pointer) const;
  ElementRef pointeeOf(const ir::Value* pointer) const;

  const analysis::PointsTo& pointsTo_;
  const analysis::ConstantBounds& bounds_;
  Declared declared_;
  std::unordered_map<const ir::Value*, TypeSet> accessed_;  ///< By object, and by each pointer that leads to an access.
  std::set<const ir::Value*> written_;
  bool writesAnywhere_;
};

}  // namespace unweave::cuda
