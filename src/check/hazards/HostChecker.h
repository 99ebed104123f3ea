#pragma once

#include <set>
#include <span>

#include "check/hazards/Checker.h"
#include "check/interpreter/AddressSpace.h"

namespace unweave::check {

/// Judges what a host function does to memory between its launches.
class HostChecker {
 public:
  explicit HostChecker(Inspection& inspection) : findings_(inspection.findings), heap_(inspection.heap) {}

  /// Whether a free, copy, fill, load or store is sound. One that is not must be skipped.
  bool permits(const ir::Op& op, std::span<const runtime::Argument> operands);
  /// When the function has returned: the unwritten bytes that it leaves in the arguments that the heap watches.
  void checkResults();

 private:
  /// The bytes that one operand of an operation reaches.
  struct Span {
    uint64_t address;
    uint64_t size;
    Array array;  ///< Without data if the pointer's buffer is not known.
  };

  Span spanOf(const runtime::Argument& pointer, uint64_t size);
  bool isSound(const ir::Op& op, const Span& span, std::string_view verb);
  Finding* add(Hazard kind, ir::Location where, ir::Location other, const Array& array, uint64_t address);

  bool free(const ir::Op& op, const Span& freed);
  bool copy(const ir::Op& op, const Span& to, const Span& from);
  bool write(const ir::Op& op, const Span& to, bool isDefined);
  bool load(const ir::Op& op, const Span& from);

  Findings& findings_;
  Heap& heap_;
  std::set<const ir::Value*> undefined_;  ///< Loaded from unwritten bytes, only to be stored.
};

}  // namespace unweave::check
