#pragma once

#include <functional>

#include "cuda/print/Expressions.h"
#include "cuda/print/Writer.h"

namespace unweave::cuda {

/// Writes the body of a function in print form, whose parameters have been bound.
class Statements {
 public:
  /// Writes an operation that only its caller knows how to, and says whether it did.
  using Extension = std::function<bool(const ir::Op&)>;

  Statements(Expressions& expressions, Writer& out, Names& names, Extension extension)
      : expressions_(expressions),
        variables_(expressions.variables()),
        out_(out),
        names_(names),
        extension_(std::move(extension)) {}

  void writeBody(const ir::Function& function);
  /// For an extension that assigns the result of an operation itself. Declares the variable if this is the place.
  CExpression variableFor(const ir::Op& op);

 private:
  struct Copy {
    const Variable* to;
    const ir::Value* from;
  };
  using Copies = std::vector<Copy>;

  void write(const ir::Op& op);
  void writeDefinition(const ir::Op& op);
  void writeVectorLoad(const ir::Op& op);
  void writeIf(const ir::Op& op);
  void writeLoop(const ir::Op& op);
  void writeBlock(const ir::Region& region, const Copies& copies);
  void writeCopies(Copies copies);

  /// Claims the name, and returns the declaration.
  std::string declare(const Variable& variable, const CType& type);
  std::string declare(const Variable& variable, const ir::Value* initial);
  CExpression targetOf(const Variable& variable) { return expressions_.of(variable.values.front()); }
  Copies copiesInto(const ir::Op& op, std::span<ir::Value* const> values) const;
  std::optional<Copy> takeIncrement(const ir::Op& loop, Copies& copies) const;
  bool hasStatements(const ir::Region& region) const;

  Expressions& expressions_;
  const Variables& variables_;
  Writer& out_;
  Names& names_;
  Extension extension_;
};

}  // namespace unweave::cuda
