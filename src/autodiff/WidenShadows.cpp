// A wide shadow is twice as large, and has at byte 2 k what belongs to byte k. So every step of a pointer into it is
// doubled, wherever the pointer goes, and objects that one pointer can lead to are widened together.
//
// A parameter is converted on the way in and on the way out. One that a single launch only adds to is spared the first:
// the sums start from zero, and are added to it at the end. It is spared both when the host finds that each element
// is added to just once.
#include "autodiff/WidenShadows.h"

#include <algorithm>
#include <set>

#include "analysis/control/Loops.h"
#include "analysis/memory/Effects.h"
#include "analysis/memory/PointsTo.h"
#include "autodiff/Shadows.h"
#include "ir/Expr.h"
#include "rewrite/build/Elementwise.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

Value* doubled(const Builder& at, Value* bytes) {
  return bytes->isLiteral() ? at.integer(Type::I64, 2 * bytes->asInteger()) : Expr(at, bytes) * 2;
}

Value* unrounded(const Builder& at, Value* half) {
  if (const Op* rounding = half->definedBy(FloatCast)) return rounding->operand(0);
  return at.cast(FloatCast, half, Type::F32);
}

/// Replaces an access to a half by one to the float at `address`.
void accessAsFloat(Op& access, Value* address) {
  Builder at(access);
  Values operands = access.operands();
  operands[0] = address;
  if (access.stores()) operands[1] = unrounded(at, operands[1]);
  Op& wide = at.create(access.opcode(), operands, std::vector(access.numResults(), Type::F32),
                       {.flags = access.attributes.flags});
  if (access.numResults() == 0 || access.result()->isUnused()) return access.erase();
  for (Op* user : std::vector(access.result()->users())) {
    if (!user->is(FloatCast)) continue;
    wide.result()->name = user->result()->name;
    user->replaceWith({wide.result()});
  }
  access.replaceWith({at.cast(FloatCast, wide.result(), access.result()->type())});
}

/// The zeros that stand in for `bytes` of a parameter's buffer.
class StandIn {
 public:
  StandIn(const Builder& at, Value* parameter, Value* bytes)
      : parameter_(parameter), bytes_(bytes), layout_(at.function().buffer(parameter->index()).layout) {
    Attributes attributes{.flags = flag::Zeroed, .stride = static_cast<int64_t>(2 * layout_.size)};
    wide = at.create(Alloc, {doubled(at, bytes)}, {Type::Ptr}, attributes).result();
    wide->name = parameter->name + "_wide";
  }

  void copyIn(const Builder& host) const {
    forEachFloat(host, "widen", [](const Builder& at, Type type, Value* narrow, Value* spread) {
      Value* number = at.load(type, narrow);
      at.store(spread, isHalf(type) ? at.cast(FloatCast, number, Type::F32) : number);
    });
  }

  void copyOut(const Builder& host) const {
    forEachFloat(host, "round", [](const Builder& at, Type type, Value* narrow, Value* spread) {
      at.store(narrow, isHalf(type) ? at.cast(FloatCast, at.load(Type::F32, spread), type) : at.load(type, spread));
    });
  }

  void addHalvesOut(const Builder& host) const {
    forEachFloat(host, "round", [](const Builder& at, Type type, Value* narrow, Value* spread) {
      if (!isHalf(type)) return;
      Value* before = at.cast(FloatCast, at.load(type, narrow), Type::F32);
      at.store(narrow, at.cast(FloatCast, at.emit(FAdd, {before, at.load(Type::F32, spread)}), type));
    });
  }

  Value* wide;

 private:
  template <class Move>
  void forEachFloat(const Builder& host, const std::string& verb, Move move) const {
    auto size = static_cast<int64_t>(layout_.size);
    Value* count = host.emit(UDiv, {bytes_, host.integer(Type::I64, size)});
    rewrite::emitElementwise(host, verb + "_" + parameter_->name, count, [&](const Builder& at, Value* i) {
      for (auto [offset, type] : layout_.fields) {
        if (!isFloat(type)) continue;
        Value* field = at.integer(Type::I32, static_cast<int64_t>(offset));
        Value* narrow = at.ptrAdd(at.ptrAdd(parameter_, i, size), field, 1);
        move(at, type, narrow, rebase(at, narrow, parameter_, wide, 2));
      }
    });
  }

  Value *parameter_, *bytes_;
  Layout layout_;
};

class Widener {
 public:
  explicit Widener(Function& function) : function_(function), pointsTo_(function) {}

  void run() {
    std::vector<Op*> ops = collect(function_.body(), [](const Op&) { return true; });
    includeAccumulators();
    std::vector<std::pair<Value*, std::vector<Op*>>> summed;
    for (Value* parameter : function_.body().arguments()) {
      if (!wide_.contains(parameter) || !isOnlySummed(parameter)) continue;
      summed.emplace_back(parameter, accessesTo(parameter));
      wide_.erase(parameter);
    }
    includeCompanions(ops);
    std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(function_);
    std::erase_if(ops, [&](const Op* op) { return !involvesWide(*op); });
    // Loads come first, so that what is stored shows where it was rounded.
    std::ranges::partition(ops, [](const Op* op) { return op->is(Load); });
    for (Op* op : ops) widen(*op);
    for (Value* parameter : function_.body().arguments())
      if (wide_.contains(parameter)) standIn(parameter, effects[parameter->index()].isWritten);
    for (const auto& [parameter, accesses] : summed) sumApart(parameter, accesses);
  }

 private:
  /// The objects whose halves are added to, or are stored and loaded again.
  void includeAccumulators() {
    std::set<const Value*> loaded, stored;
    bool isOneLaunch = collect(function_.body(), Launch).size() == 1;
    walk(function_.body(), [&](const Op& op) {
      if (!op.hasFlag(flag::Shadow) || op.is(AtomicExchange)) return;
      for (const analysis::Target& target : pointsTo_.of(op.operand(0)).targets) {
        // A parameter that is updated once, in place, would gain nothing.
        bool isLastWord = target.object->isArgument() && isOneLaunch && analysis::loopDepth(op) == 0;
        if (op.is(Load)) loaded.insert(target.object);
        if (op.is(Store) && !isLastWord) stored.insert(target.object);
        if (op.is(AtomicAdd) || (loaded.contains(target.object) && stored.contains(target.object)))
          wide_.insert(target.object);
      }
    });
  }

  bool isWide(const Value* pointer) const {
    return std::ranges::any_of(pointsTo_.of(pointer).targets, [&](const auto& t) { return wide_.contains(t.object); });
  }

  bool involvesWide(const Op& op) const {
    if (op.has(trait::Allocates)) return wide_.contains(op.result());
    return !op.operands().empty() && isWide(op.operand(0));
  }

  void includeCompanions(const std::vector<Op*>& ops) {
    for (size_t known = 0; known != wide_.size();) {
      known = wide_.size();
      for (const Op* op : ops) {
        Values pointers = op->is(PtrAdd) ? Values{op->operand(0)} : Values{};
        for (const MemoryEffect& effect : memoryEffectsOf(*op)) pointers.push_back(effect.pointer);
        if (std::ranges::none_of(pointers, [&](const Value* pointer) { return isWide(pointer); })) continue;
        for (const Value* pointer : pointers)
          for (const analysis::Target& target : pointsTo_.of(pointer).targets) wide_.insert(target.object);
      }
    }
  }

  void widen(Op& op) const {
    Builder at(op);
    if (op.has(trait::Allocates)) {
      op.setOperand(0, doubled(at, op.operand(0)));
      op.attributes.stride *= 2;
      if (!op.is(Alloc)) op.attributes.align = std::max<int64_t>(op.attributes.align, sizeof(double));
    } else if (op.is(PtrAdd)) {
      op.attributes.scale *= 2;
    } else if (auto length = op.info().operands[0].length) {
      op.setOperand(*length, doubled(at, op.operand(*length)));
    } else if (op.isAccess()) {
      widenAccess(op);
    } else if (op.is(PtrToInt) || op.info().shape == Shape::IntCompare) {
      refuse(op.location,
             "cannot differentiate a pointer that may lead either to halves or to data without a derivative",
             "branch on the choice, and use each array by its own name");
    }
  }

  /// A store of another type may be one of zeros over halves, and must then cover twice as much.
  static void widenAccess(Op& access) {
    Type type = accessedType(access);
    if (isHalf(type)) return accessAsFloat(access, access.operand(0));
    if (access.attributes.align > byteSize(type)) access.attributes.align = 0;
    if (!access.is(Store) && !access.is(AtomicExchange)) return;
    Builder at(access);
    Value* rest = at.ptrAdd(access.operand(0), at.integer(Type::I32, 1), byteSize(type));
    at.create(Store, {rest, at.zero(type)}, {}, {.align = access.attributes.align});
  }

  /// Among the operations of the function's top level.
  Op& firstToUse(const Value* parameter) const {
    std::set<const Op*> users;
    for (const Op* user : parameter->users())
      for (; user; user = user->parentOp()) users.insert(user);
    Op* first = &function_.body().front();
    while (first->next() && !users.contains(first)) first = first->next();
    return *first;
  }

  void standIn(Value* parameter, bool isWritten) const {
    std::vector<Op*> users = parameter->users();
    // Not at the start, since the derivatives may be given only once the results are out.
    Builder start(firstToUse(parameter)), end = Builder::atEnd(function_.body());
    StandIn standIn(start, parameter, start.emit(Extent, {parameter}));
    for (Op* user : users)
      for (size_t i = 0; i < user->operands().size() && !user->is(Extent); ++i)
        if (user->operand(i) == parameter) user->setOperand(i, standIn.wide);
    standIn.copyIn(start);
    if (isWritten) standIn.copyOut(end);
    end.create(Free, {standIn.wide});
  }

  std::vector<Op*> accessesTo(const Value* parameter) const {
    return collect(function_.body(), [&](const Op& op) {
      return op.hasFlag(flag::Shadow) && pointsTo_.of(op.operand(0)).contains(parameter);
    });
  }

  /// Whether the last launch to touch it stands at the top, and only adds or starts a sum, and none before it adds.
  bool isOnlySummed(const Value* parameter) const {
    const Op* launch = analysis::launchAround(*accessesTo(parameter).front());
    bool isSo = launch && !launch->parentOp(), isPast = false;
    walk(function_.body(), [&](const Op& op) {
      isPast |= &op == launch;
      for (const MemoryEffect& effect : memoryEffectsOf(op)) {
        const Value* address = effect.pointer;
        if (!pointsTo_.of(address).contains(parameter)) continue;
        bool sums = op.is(AtomicAdd) || (op.is(Store) && op.hasFlag(flag::Gradient));
        bool clears = op.is(Fill) || (op.is(Store) && op.operand(1)->is(0));
        isSo &= pointsTo_.of(address).single() && (isPast ? sums && analysis::launchAround(op) == launch : clears);
      }
    });
    return isSo;
  }

  /// The branch by which the sweep tells elements that are added to once from the others, if there is one.
  static const Op* choiceAround(const Op& access) {
    const Op* op = access.parentOp();
    while (op && !op->hasFlag(flag::TouchesOnce)) op = op->parentOp();
    return op;
  }

  void sumApart(Value* parameter, const std::vector<Op*>& accesses) const {
    Op& launch = *analysis::launchAround(*accesses.front());
    Builder before(launch), after = Builder::after(launch);
    auto onceFor = [&](const Op* access) {
      const Op* choice = choiceAround(*access);
      return choice ? choice->operand(0) : before.boolean(false);
    };
    Value* isOnce = onceFor(accesses.front());
    if (std::ranges::count(accesses, isOnce, onceFor) != std::ssize(accesses)) isOnce = before.boolean(false);
    StandIn sums(before, parameter, before.select(isOnce, before.zero(Type::I64), before.emit(Extent, {parameter})));
    for (Op* access : accesses) {
      if (!isOnce->is(0) && choiceAround(*access)->region(0).encloses(&access->parent())) continue;
      Builder at(*access);
      if (access->is(Store)) at.store(access->operand(0), at.zero(accessedType(*access)));
      accessAsFloat(*access, rebase(at, access->operand(0), parameter, sums.wide, 2));
    }
    sums.addHalvesOut(after);
    after.create(Free, {sums.wide});
  }

  Function& function_;
  analysis::PointsTo pointsTo_;
  std::set<const Value*> wide_;
};

}  // namespace

void widenShadows(Function& derivative) {
  auto shadowAccesses = [&] {
    return collect(derivative.body(), [](const Op& op) { return op.hasFlag(flag::Shadow); });
  };
  if (shadowAccesses().empty()) return;
  Widener(derivative).run();
  // To a second differentiation they are data like any other.
  for (Op* access : shadowAccesses()) access->attributes.flags &= ~flag::Shadow;
}

}  // namespace unweave::autodiff
