#pragma once

#include <map>

#include "cuda/print/CExpression.h"
#include "cuda/print/Writer.h"
#include "ir/SourceType.h"

namespace unweave::cuda {

/// Declares the source's structs and global variables anew, with the same layout and without their functions.
class Declarations {
 public:
  Declarations(Names& names, Writer& out) : names_(names), out_(out) {}

  /// A type as the source spells it, and its scalars in order. Of an array, its innermost element.
  ElementRef elementOf(const ir::SourceType& type);
  /// Of a scalar or a pointer.
  CType scalarOf(const ir::SourceType& type);
  /// Returns a pointer to each.
  std::vector<CExpression> defineGlobals(const std::vector<ir::Global>& globals);

 private:
  struct Placed;

  ElementRef structOf(const ir::SourceType& type);
  void defineStruct(const std::string& name, const ir::SourceType& type, const std::vector<std::string>& members);
  void addFields(const ir::SourceType& type, const std::string& path, uint64_t offset,
                 std::vector<Element::Field>& fields);
  void defineGlobal(size_t index, Placed& placed);
  std::string initializer(const ir::SourceType& type, uint64_t offset, const ir::Global& global, const Placed& placed);

  Names& names_;
  Writer& out_;
  std::map<std::string, ElementRef> structs_;
};

}  // namespace unweave::cuda
