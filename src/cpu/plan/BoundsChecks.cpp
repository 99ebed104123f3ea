// A check takes the address as the source computed it, since a narrowed one may have wrapped back into its array. Most
// need one comparison, of their subscript. Those whose subscripts lie a uniform distance apart share it, even in
// different arrays, and only a gang that fails it runs their exact checks:
//
//   check_bounds x[i]                   if i is outside max(0, -n) ... min(size of x, size of y - n) - 1 {
//   check_bounds y[i + n]      =>         if x[i] is outside x { fail }
//                                         if y[i + n] is outside y { fail }
//                                       }
//
// A pointer that may lead to several arrays gets the number of its own beside it, through selects, branches and loops.
#include "cpu/plan/BoundsChecks.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "analysis/launch/Overruns.h"
#include "cpu/plan/Addressing.h"
#include "cpu/plan/Neighbours.h"
#include "cpu/plan/Subscript.h"
#include "ir/Memory.h"
#include "rewrite/build/EmitIndex.h"
#include "rewrite/build/Export.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The number of a pointer that came from memory or from an integer. It may reach any array that it points into.
constexpr int64_t kAnyArray = -1;
/// How far apart, in operations, the checks that share a test may stand.
constexpr unsigned kWindow = 512;

Op* checkOf(const Op& access) {
  Op* op = access.previous();
  while (op && !op->isAccess() && !op->is(Opcode::CheckBounds)) op = op->previous();
  return op && !op->isAccess() ? op : nullptr;
}

const Op& accessAfter(const Op& check) {
  const Op* op = &check;
  while (!op->isAccess()) op = op->next();
  return *op;
}

/// Moves the arithmetic of a check's address ahead of an earlier check. Returns false if the check cannot be made
/// there.
bool hoistAddress(const Op& check, Op& earlier) {
  std::unordered_set<const Value*> needed = {check.operand(0)};
  std::vector<Op*> arithmetic;
  unsigned distance = 0;
  for (Op* op = check.previous(); op != &earlier; op = op->previous()) {
    if (!op || ++distance > kWindow) return false;
    bool isNeeded = std::ranges::any_of(op->results(), [&](const Value* result) { return needed.contains(result); });
    if (!op->isPure() && (isNeeded || !(op->isAccess() || op->is(Opcode::CheckBounds)))) return false;
    if (!isNeeded) continue;
    needed.insert(op->operands().begin(), op->operands().end());
    arithmetic.push_back(op);
  }
  for (; !arithmetic.empty(); arithmetic.pop_back()) arithmetic.back()->moveBefore(earlier);
  return true;
}

}  // namespace

class BoundsChecks::Lowering {
 public:
  Lowering(BoundsChecks& result, Function& kernel, const analysis::PointsTo& pointsTo, const LanePatterns& patterns)
      : result_(result), kernel_(kernel), pointsTo_(pointsTo), patterns_(patterns) {
    for (Value* parameter : kernel.body().arguments()) {
      if (parameter->type() != Type::Ptr) continue;
      result.arrays_.push_back(parameter);
      Value* start = kernel.addParameter(Type::I64, "start");
      extents_[parameter] = {start, kernel.addParameter(Type::I64, "bytes")};
    }
    table_ = kernel.addParameter(Type::Ptr, "other_arrays");
    tableSize_ = kernel.addParameter(Type::I64, "other_array_count");
    for (const Op& op : kernel.body()) {
      if (!op.is(Opcode::Local) && !op.is(Opcode::Shared)) continue;
      result.arrays_.push_back(op.result());
      extents_[op.result()] = {kernel.integer(Type::I64, 0), op.operand(0)};
    }
  }

  /// The check is of the field with this index. Checks must come in the order of walk.
  void add(Op& op, const std::vector<const Op*>& fields, size_t index) {
    int64_t size = byteSize(accessedType(*fields[0]));
    Range range{op.operand(0), -size * static_cast<int64_t>(index), size * std::ssize(fields)};
    Check check{&op, fields, range, onlyArrayOf(range.pointer)};
    if (check.array) check.subscript = Subscript::of(range.pointer, check.array, patterns_);
    if (!check.subscript) return families_.push_back({check});
    check.index = check.subscript->polynomial(indices_);
    auto [latest, isNew] = latestFamily_.try_emplace(check.index - uniformPartOf(check.index, indices_, patterns_));
    if (isNew || !hoistAddress(op, *families_[latest->second].front().op)) {
      latest->second = families_.size();
      families_.emplace_back();
    }
    families_[latest->second].push_back(check);
  }

  void finish() {
    for (const Family& family : families_) {
      const Check& first = family.front();
      Builder at(*first.op);
      if (!first.subscript) {
        failIf(at, leaves(at, first), first);
        continue;
      }
      Expr isOut = isOutside(first.subscript->index(at), limitsOf(at, family)), isSuspect = isOut;
      for (const Check& check : family)
        if (Value* mayWrap = check.subscript->mayWrap(at)) isSuspect = isSuspect | isSuspect.with(mayWrap);
      if (family.size() == 1 && isSuspect.value() == isOut.value()) {
        failIf(at, isOut, first);
        continue;
      }
      Builder suspect = Builder::atEnd(at.createIf(isSuspect).region(0));
      for (const Check& check : family) failIf(suspect, leaves(suspect, check), check);
    }
  }

 private:
  /// `bytes` bytes, from `displacement` past the pointer.
  struct Range {
    Value* pointer;
    int64_t displacement, bytes;
  };
  struct Check {
    Op* op;
    std::vector<const Op*> fields;
    Range range;
    Value* array;  ///< Null if there may be several.
    std::optional<Subscript> subscript;
    analysis::IndexExpr index;
  };
  /// Checks that are made in the place of the first.
  using Family = std::vector<Check>;
  /// An array has `bytes`, of which `start` lie below its pointer.
  struct Extent {
    Value *start, *bytes;
  };

  static Expr addressOf(const Builder& at, Value* pointer) {
    return {at, at.cast(Opcode::PtrToInt, pointer, Type::I64)};
  }

  Value* onlyArrayOf(const Value* pointer) const {
    Value* array = pointsTo_.of(pointer).single();
    while (pointer->definedBy(Opcode::PtrAdd)) pointer = pointer->op()->operand(0);
    return array && (pointer == array || !isReachedThroughMemory(array)) ? array : nullptr;
  }

  /// Of the range from the start of an array.
  Expr offsetIn(const Builder& at, Range range, Value* array) const {
    Expr distance = addressOf(at, range.pointer) - addressOf(at, array);
    return distance + distance.with(extents_.at(array).start) + double(range.displacement);
  }

  /// How many offsets the range could have in so many bytes.
  static Expr placesIn(Expr bytes, Range range) { return (bytes - double(range.bytes - 1)).apply(Opcode::SMax, 0); }

  /// The first check's indices for which the others' lie within their limits too.
  Subscript::Limits limitsOf(const Builder& at, const Family& family) const {
    std::optional<Subscript::Limits> common;
    for (const Check& check : family) {
      const Extent& extent = extents_.at(check.array);
      Subscript::Limits own = check.subscript->limits(at, Expr(at, extent.start) + double(check.range.displacement),
                                                      placesIn({at, extent.bytes}, check.range));
      if (common) {
        analysis::IndexExpr difference = (check.index - family.front().index).modulo(Type::I32);
        Expr distance = Expr(at, rewrite::emitIndex(at, difference, indices_, Type::I32)).cast(Opcode::SExt, Type::I64);
        own = {common->lowest.apply(Opcode::SMax, own.lowest - distance),
               common->highest.apply(Opcode::SMin, own.highest - distance)};
      }
      common = own;
    }
    return *common;
  }

  Value* leaves(const Builder& at, const Check& check) {
    if (!check.array) return leavesAll(at, check.range);
    Expr places = placesIn({at, extents_.at(check.array).bytes}, check.range);
    return places.apply(Opcode::ULe, offsetIn(at, check.range, check.array));
  }

  void failIf(const Builder& at, Value* condition, const Check& check) {
    Builder failing = Builder::atEnd(at.createIf(condition).region(0)).at(check.op->location);
    result_.fields_[&failing.create(Opcode::Fail, report(failing, check.range))] = check.fields;
  }

  Values candidatesFor(const Value* pointer) const {
    const analysis::PointsToSet& address = pointsTo_.of(pointer);
    Values arrays = result_.arrays_;
    std::erase_if(arrays, [&](const Value* array) { return !address.isUnknown && !address.contains(array); });
    return arrays;
  }

  Value* numberOfArray(const Value* array) const {
    return kernel_.integer(Type::I64, std::ranges::find(result_.arrays_, array) - result_.arrays_.begin());
  }

  Value* leavesAll(const Builder& at, Range range) {
    Expr number(at, numberOf(range.pointer)), isAny = number.equals(kAnyArray), isInside(at, at.boolean(false));
    Values arrays = candidatesFor(range.pointer);
    for (Value* array : arrays) {
      Expr fits = offsetIn(at, range, array).apply(Opcode::ULt, placesIn({at, extents_.at(array).bytes}, range));
      isInside = isInside | (fits & (isAny | number.equals(number.with(numberOfArray(array)))));
    }
    if (pointsTo_.of(range.pointer).isUnknown || std::ranges::any_of(arrays, isReachedThroughMemory))
      isInside = isInside | (isAny & isAny.with(isInTable(at, range)));
    return !isInside;
  }

  /// The table has the address and the size of each array that is no argument of the launch.
  Value* isInTable(const Builder& at, Range range) const {
    Value* fits = nullptr;
    Op& loop = at.forRange(at.zero(Type::I64), tableSize_, at.integer(Type::I64, 2), [&](const Builder& in, Value* i) {
      Value* entry = in.ptrAdd(table_, i, sizeof(uint64_t));
      Expr begin(in, in.load(Type::I64, entry));
      Expr bytes(in, in.load(Type::I64, in.ptrAdd(entry, in.integer(Type::I64, 1), sizeof(uint64_t))));
      fits = (addressOf(in, range.pointer) + double(range.displacement) - begin)
                 .apply(Opcode::ULt, placesIn(bytes, range));
    });
    Carried found = addCarried(loop, at.boolean(false));
    found.setNext(Builder::atEnd(loop.region()).emit(Opcode::Or, {found.argument(), fits}));
    return found.result();
  }

  Values report(const Builder& at, Range range) {
    Expr number(at, numberOf(range.pointer));
    Expr offset = addressOf(at, range.pointer) + double(range.displacement), bytes = number.like(0);
    for (Value* array : candidatesFor(range.pointer)) {
      Expr isIt = number.equals(number.with(numberOfArray(array)));
      offset = select(isIt, offsetIn(at, range, array), offset);
      bytes = select(isIt, bytes.with(extents_.at(array).bytes), bytes);
    }
    return {offset, bytes, number};
  }

  Value* numberOf(Value* pointer) {
    if (const Value* array = onlyArrayOf(pointer)) return numberOfArray(array);
    while (pointer->definedBy(Opcode::PtrAdd)) pointer = pointer->op()->operand(0);
    Value* number =
        numbers_.ofChosen(pointer, Type::I64, [&](const Builder&, Value* choice) { return numberOf(choice); });
    return number ? number : kernel_.integer(Type::I64, kAnyArray);
  }

  BoundsChecks& result_;
  Function& kernel_;
  const analysis::PointsTo& pointsTo_;
  const LanePatterns& patterns_;
  std::unordered_map<const Value*, Extent> extents_;
  rewrite::Companions numbers_;
  Value *table_, *tableSize_;
  analysis::Indices indices_{{.wrapping = analysis::Indices::Wrapping::Listed}};
  std::vector<Family> families_;
  std::map<analysis::IndexExpr, size_t> latestFamily_;  ///< By the part of the index that differs between lanes.
};

void insertBoundsChecks(Function& kernel, const std::vector<bool>& isChosen) {
  auto accesses = collect(kernel.body(), &Op::isAccess);
  for (size_t i = 0; i < accesses.size(); ++i)
    if (isChosen[i]) Builder(*accesses[i]).create(Opcode::CheckBounds, {accesses[i]->operand(0)});
}

bool isChecked(const Op& access) { return checkOf(access) != nullptr; }

bool holdsExactChecks(const Op& op) {
  // Elsewhere, a check is followed by its access.
  const Op* last = op.region(0).yield().previous();
  const Op* fail = last && last->is(Opcode::If) ? last->region(0).yield().previous() : nullptr;
  return fail && fail->is(Opcode::Fail) && fail->operands().size() == BoundsChecks::kOperands;
}

BoundsChecks::BoundsChecks(Function& kernel, const analysis::PointsTo& pointsTo, const LanePatterns& patterns,
                           AccessGroups& groups) {
  std::vector<Op*> checks = collect(kernel.body(), Opcode::CheckBounds);
  if (checks.empty()) return;
  Lowering lowering(*this, kernel, pointsTo, patterns);
  std::unordered_set<const Op*> covered;
  for (Op* check : checks) {
    const Op* access = &accessAfter(*check);
    if (covered.contains(access)) continue;
    std::vector<const Op*> fields = groups.at(access).fields;
    if (!std::ranges::all_of(fields, [](const Op* field) { return isChecked(*field); })) fields = {access};
    covered.insert(fields.begin(), fields.end());
    lowering.add(*check, fields, std::ranges::find(fields, access) - fields.begin());
  }
  lowering.finish();
  for (Op* check : checks) check->erase();
  for (const Op* load : collect(kernel.body(), Opcode::Load)) groups.try_emplace(load, AccessGroup{{load}});
}

void BoundsChecks::addArguments(const runtime::LaunchRecord& launch, std::vector<uint64_t>& arguments,
                                std::vector<uint64_t>& table) const {
  if (isEmpty()) return;
  for (const Value* array : arrays_) {
    if (!array->isArgument()) continue;
    const runtime::Argument& argument = launch.arguments[array->index()];
    arguments.insert(arguments.end(), {argument.offset(), argument.buffer.bytes});
  }
  for (const runtime::Buffer& buffer : launch.reachable)
    table.insert(table.end(), {reinterpret_cast<uintptr_t>(buffer.data), buffer.bytes});
  arguments.insert(arguments.end(), {reinterpret_cast<uintptr_t>(table.data()), table.size()});
}

Diagnostic BoundsChecks::describe(const Op& fail, std::span<const uint64_t, kOperands> operands, const std::string& who,
                                  const runtime::LaunchRecord& launch) const {
  uint64_t offset = operands[0], bytes = operands[1];
  const std::vector<const Op*>& fields = fields_.at(&fail);
  const Value* array = operands[2] < arrays_.size() ? arrays_[operands[2]] : nullptr;
  if (!array) return analysis::describeWildAccess(*fields[0], who, offset);
  runtime::Buffer buffer = array->isArgument()
                               ? launch.arguments[array->index()].buffer
                               : runtime::Buffer{nullptr, bytes, "", size_t(array->op()->attributes.stride)};
  uint64_t size = byteSize(accessedType(*fields[0]));
  size_t field = offset < bytes ? std::min<size_t>((bytes - offset) / size, fields.size() - 1) : 0;
  return analysis::describe({*fields[field], who, array, buffer, static_cast<int64_t>(offset + field * size)});
}

}  // namespace unweave::cpu
