// A check takes the address as the source computed it, since a narrowed one may have wrapped back into its array. Most
// addresses are one 32-bit index that differs between lanes, and terms that do not. Those are moved to the other side,
// so that the lanes need one comparison:
//
//   %p = ptr_add (ptr_add %x, %row scale=4), %i scale=4     =>     lowest = -row;  count = size of x / 4
//   check_bounds %p                                                if count <= unsigned(i - lowest) { fail }
//
// A pointer that may lead to several arrays gets the number of its own beside it, through selects, branches and loops.
#include "cpu/plan/BoundsChecks.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <unordered_set>
#include <utility>

#include "analysis/launch/Overruns.h"
#include "cpu/plan/Addressing.h"
#include "ir/Expr.h"
#include "ir/Memory.h"
#include "rewrite/build/Export.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The number of a pointer that came from memory or from an integer. It may reach any array that it points into.
constexpr int64_t kAnyArray = -1;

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

Expr floorDivide(Expr number, int64_t positive) {
  if (std::has_single_bit(Bits(positive))) return number.apply(Opcode::AShr, std::countr_zero(Bits(positive)));
  return (number - select(number < 0, number.like(double(positive - 1)), number.like(0))) / double(positive);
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

  /// The check is of the field with this index.
  void lower(Op& check, const std::vector<const Op*>& fields, size_t index) {
    int64_t size = byteSize(accessedType(*fields[0]));
    Range range{check.operand(0), -size * static_cast<int64_t>(index), size * std::ssize(fields)};
    Builder at(check);
    Value* array = onlyArrayOf(range.pointer);
    Op& branch = at.createIf(array ? leavesArray(at, range, array) : leavesAll(at, range));
    Builder failing = Builder::atEnd(branch.region(0)).at(check.location);
    result_.fields_[&failing.create(Opcode::Fail, report(failing, range))] = fields;
  }

 private:
  /// `bytes` bytes, from `displacement` past the pointer.
  struct Range {
    Value* pointer;
    int64_t displacement, bytes;
  };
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

  Value* leavesArray(const Builder& at, Range range, Value* array) const {
    Expr places = placesIn({at, extents_.at(array).bytes}, range);
    Expr common = Expr(at, extents_.at(array).start) + double(range.displacement);
    const Op* varying = nullptr;
    Value* root = range.pointer;
    for (; root->definedBy(Opcode::PtrAdd) && !patterns_.of(root).isUniform(); root = root->op()->operand(0)) {
      const Op& step = *root->op();
      if (patterns_.of(step.operand(1)).isUniform()) {
        Expr index(at, at.resize(step.operand(1), Type::I64, true));
        common = common + index * index.with(at.integer(Type::I64, step.attributes.scale));
      } else if (std::exchange(varying, &step)) {
        break;
      }
    }
    Value* index = varying ? varying->operand(1) : nullptr;
    bool isSigned = !index || !index->definedBy(Opcode::ZExt);
    if (index && (index->definedBy(Opcode::ZExt) || index->definedBy(Opcode::SExt))) index = index->op()->operand(0);
    bool isSimple = index && index->type() == Type::I32 && varying->attributes.scale > 0 &&
                    varying->attributes.scale <= INT32_MAX && (root == array || patterns_.of(root).isUniform());
    if (!isSimple) return places.apply(Opcode::ULe, offsetIn(at, range, array));

    if (root != array) common = common + (addressOf(at, root) - addressOf(at, array));
    double least = isSigned ? INT32_MIN : 0, most = least + UINT32_MAX;
    auto clamped = [&](Expr end) { return end.apply(Opcode::SMax, least - 1).apply(Opcode::SMin, most + 1); };
    Expr lowest = clamped(floorDivide(-common - 1, varying->attributes.scale) + 1).apply(Opcode::SMax, least);
    Expr highest = clamped(floorDivide(places - 1 - common, varying->attributes.scale)).apply(Opcode::SMin, most);
    Expr count = (highest - lowest + 1).apply(Opcode::SMax, 0).apply(Opcode::SMin, double(UINT32_MAX));
    return count.cast(Opcode::Trunc, Type::I32)
        .apply(Opcode::ULe, count.with(index) - lowest.cast(Opcode::Trunc, Type::I32));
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
};

void insertBoundsChecks(Function& kernel, const std::vector<bool>& isChosen) {
  auto accesses = collect(kernel.body(), &Op::isAccess);
  for (size_t i = 0; i < accesses.size(); ++i)
    if (isChosen[i]) Builder(*accesses[i]).create(Opcode::CheckBounds, {accesses[i]->operand(0)});
}

bool isChecked(const Op& access) { return checkOf(access) != nullptr; }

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
    lowering.lower(*check, fields, std::ranges::find(fields, access) - fields.begin());
  }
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
