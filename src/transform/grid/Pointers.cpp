// An address cannot be carried: a local or shared array has another in each launch, and a derivative has to know which
// array a pointer leads to. So each base, a pointer that the kernel starts from, gets a number, and a pointer's code is
//
//   (number of its base << 52) + its signed offset in bytes
//
// Codes are computed beside the pointers, through the same arithmetic, branches and loops. Number 0 is for what leads
// to no known array, such as null or a function, whose offset is the address itself.
#include "transform/grid/Pointers.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/memory/PointsTo.h"
#include "ir/Expr.h"
#include "transform/grid/Levels.h"

namespace unweave::transform::grid {
namespace {

using namespace ir;
using analysis::PointsToSet;
using analysis::Target;

constexpr unsigned kOffsetBits = 52;

[[noreturn]] void refusePointer(const Op& op, const std::string& what) {
  refuse(op.location, "a kernel that is split at a grid-wide sync or an evaluated loop cannot keep " + what,
         "keep an index instead, and compute the pointer where it is used");
}

/// Numbers the stretches of code that are sure to stay within one phase.
class Stretches {
 public:
  Stretches(const Region& kernel, const Levels& levels) {
    unsigned stretch = 0;
    walk(kernel, [&](const Op& op) {
      bool standsAlone = levels.splits(op) || (op.is(Opcode::Yield) && levels.splits(*op.parentOp()));
      stretch += standsAlone;
      stretches_[&op] = stretch;
      stretch += standsAlone;
    });
  }

  /// Whether the pointer, or one that is computed from it, is used in another.
  bool isUsedBeyond(const Value* pointer) const {
    return std::ranges::any_of(pointer->users(), [&](const Op* user) {
      return stretches_.at(user) != stretches_.at(pointer->op()) ||
             (user->isPure() && user->result()->type() == Type::Ptr && isUsedBeyond(user->result()));
    });
  }

 private:
  std::unordered_map<const Op*, unsigned> stretches_;
};

class Encoder {
 public:
  explicit Encoder(const Op& launch) : kernel_(launch.region()), levels_(launch), pointsTo_(launch.function()) {}

  void run() {
    std::vector<Op*> stores = collect(kernel_, [&](const Op& op) { return op.is(Opcode::Store) && movesCode(op); });
    refuseReinterpretation(stores);
    Values pointers = pointersToReplace();
    // All the bases are known only after this.
    for (Value* pointer : pointers) codeOf(pointer);
    for (Op* store : stores) store->setOperand(1, codeOf(store->operand(1)));
    for (Value* pointer : pointers) pointer->replaceUsesWith(decode(pointer));
    for (Value* pointer : pointers) retire(pointer);
  }

 private:
  /// Whether it is an access to a pointer in local or shared memory.
  bool movesCode(const Op& access) const {
    if (accessedType(access) != Type::Ptr) return false;
    const PointsToSet& address = pointsTo_.of(access.operand(0));
    size_t global = std::ranges::count_if(address.targets, analysis::isGlobal, &Target::object);
    if (global == address.targets.size()) return false;
    if (global != 0 || address.isUnknown) refusePointer(access, "a pointer in memory that may or may not be global");
    return true;
  }

  void refuseReinterpretation(const std::vector<Op*>& stores) const {
    for (const Op* load : collect(kernel_, Opcode::Load)) {
      auto overlaps = [&](const Op* store) { return pointsTo_.mayOverlap(*load, *store); };
      if (load->result()->type() == Type::I64 && std::ranges::any_of(stores, overlaps))
        refusePointer(*load, "a pointer in memory that is read here as an integer");
    }
  }

  Values pointersToReplace() const {
    Stretches stretches(kernel_, levels_);
    Values pointers;
    auto add = [&](Value* value) {
      if (value->type() == Type::Ptr && !levels_.isKnownToHost(value)) pointers.push_back(value);
    };
    walk(kernel_, [&](const Op& op) {
      if (op.has(trait::Allocates) || (op.isPure() && !op.is(Opcode::IntToPtr))) return;
      bool isForced = levels_.splits(op) || (op.is(Opcode::Load) && movesCode(op));
      for (Value* result : op.results())
        if (isForced || (result->type() == Type::Ptr && stretches.isUsedBeyond(result))) add(result);
      if (levels_.splits(op) && op.is(Opcode::Loop)) std::ranges::for_each(op.region().arguments(), add);
    });
    return pointers;
  }

  Value* codeOf(Value* pointer) {
    Function& function = kernel_.function();
    if (pointer->isUndefined()) return function.undefined(Type::I64);
    if (pointer->isConstant()) return function.constant(Type::I64, pointer->bits());
    if (auto known = codes_.find(pointer); known != codes_.end()) return known->second;
    Value* code = encode(pointer);
    if (!code->isLiteral() && !pointer->name.empty()) code->name = pointer->name + "_at";
    return codes_[pointer] = code;
  }

  Value* encode(Value* pointer) {
    if (!kernel_.defines(pointer) || (pointer->op() && pointer->op()->has(trait::Allocates)))
      return encodeBase(pointer);
    Op& op = *pointer->definer();
    size_t index = pointer->index();
    Builder at = Builder::after(op);
    switch (op.opcode()) {
      case Opcode::PtrAdd: {
        Expr start(at, codeOf(op.operand(0)));
        return start + Expr(at, at.resize(op.operand(1), Type::I64, true)) * start.like(op.attributes.scale);
      }
      case Opcode::Select: {
        Value* ifTrue = codeOf(op.operand(1));
        return at.select(op.operand(0), ifTrue, codeOf(op.operand(2)));
      }
      case Opcode::If: {
        Value* ifTrue = codeOf(op.region(0).yield().operand(index));
        return addIfResult(op, ifTrue, codeOf(op.region(1).yield().operand(index)));
      }
      case Opcode::Loop: return encodeCarried({op, index}, pointer);
      default:
        return op.is(Opcode::Load) && movesCode(op) ? at.load(Type::I64, op.operand(0)) : encodeAddress(pointer, at);
    }
  }

  Value* encodeBase(Value* base) {
    Builder at = Builder::atStart(kernel_);
    if (pointsTo_.of(base).targets.empty()) return at.cast(Opcode::PtrToInt, base, Type::I64);
    bases_.push_back(base);
    return at.integer(Type::I64, std::ssize(bases_) << kOffsetBits);
  }

  Value* encodeCarried(Carried carried, const Value* wanted) {
    Value* initial = codeOf(carried.initial());
    if (codes_.contains(wanted)) return codes_[wanted];  // an outer loop led back to it
    Carried code = addCarried(carried.loop, initial);
    codes_[carried.argument()] = code.argument();
    codes_[carried.result()] = code.result();
    code.setNext(codeOf(carried.next()));
    return codes_[wanted];
  }

  /// For a pointer that comes out of global memory or out of an integer.
  Value* encodeAddress(Value* pointer, const Builder& at) {
    const PointsToSet& pointsTo = pointsTo_.of(pointer);
    Expr address(at, at.cast(Opcode::PtrToInt, pointer, Type::I64));
    if (pointsTo.isUnknown || pointsTo.targets.empty()) return address;
    Value* object = pointsTo.single();
    if (!object || !object->region()->encloses(&kernel_))
      refusePointer(*pointer->op(), "this pointer, which may lead to several arrays");
    Expr offset = address - Expr(at, at.cast(Opcode::PtrToInt, object, Type::I64));
    return offset + Expr(at, codeOf(object));
  }

  bool mayComeFrom(const Value* pointer, const Value* base) const {
    const PointsToSet& pointsTo = pointsTo_.of(pointer);
    return pointsTo.isUnknown || std::ranges::all_of(pointsTo_.of(base).targets, [&](const Target& target) {
             return pointsTo.contains(target.object);
           });
  }

  Value* decode(const Value* pointer) const {
    Value* encoded = codes_.at(pointer);
    Builder at = encoded->isArgument() ? Builder::atStart(*encoded->region()) : Builder::after(*encoded->op());
    Expr code(at, encoded);
    Expr number = (code + code.like(int64_t{1} << (kOffsetBits - 1))).apply(Opcode::LShr, kOffsetBits);
    Value* base = at.zero(Type::Ptr);
    for (size_t i = 0; i < bases_.size(); ++i)
      if (mayComeFrom(pointer, bases_[i])) base = at.select(number.equals(i + 1), bases_[i], base);
    Value* decoded = at.ptrAdd(base, code - number.apply(Opcode::Shl, kOffsetBits), 1);
    if (pointsTo_.of(pointer).isUnknown) {
      Value* address = at.cast(Opcode::IntToPtr, code, Type::Ptr);
      decoded = at.select(number.equals(0), address, decoded);
    }
    decoded->name = pointer->name;
    return decoded;
  }

  /// Cuts a replaced pointer off from what it was made of.
  void retire(Value* pointer) const {
    Value* undefined = kernel_.function().undefined(Type::Ptr);
    Op* op = pointer->op();
    if (pointer->isArgument()) {
      Carried carried{*pointer->region()->parentOp(), pointer->index()};
      carried.setInitial(undefined);
      carried.setNext(undefined);
    } else if (op->is(Opcode::If)) {
      for (const auto& arm : op->regions()) arm->yield().setOperand(pointer->index(), undefined);
    } else if (op->is(Opcode::Load)) {
      op->erase();
    }
  }

  const Region& kernel_;
  Levels levels_;
  analysis::PointsTo pointsTo_;
  Values bases_;
  std::unordered_map<const Value*, Value*> codes_;
};

}  // namespace

void encodePointers(Op& launch) { Encoder(launch).run(); }

}  // namespace unweave::transform::grid
