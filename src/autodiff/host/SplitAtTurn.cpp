// The way forward of a host program's gradient leaves buffers for the sweep: temporaries, and the checkpoints of loops.
// If it computes the entry's results too, it can run in the entry's place, and those buffers become residuals:
//
//   joint                      forward                     backward
//   t = alloc                                              t = kept ? residual : alloc
//   launch x -> t              launch x -> residual        if !kept { launch x -> t }
//   launch t -> y              launch residual -> y
//   (turn)
//   launch t, d_y -> d_t ...                               launch t, d_y -> d_t ...
//
// The backward function still goes through the host code of the way forward. That is quick, and finds every scalar and
// every pointer again, so only the contents of buffers have to cross.
#include "autodiff/host/SplitAtTurn.h"

#include <set>

#include "analysis/control/Nesting.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

using Objects = std::set<const Value*>;

/// What a function does to its objects on each side of the turn.
struct Traffic {
  Traffic(const Op& marker, const analysis::PointsTo& pointsTo) {
    bool isPast = false;
    walk(marker.parent(), [&](const Op& op) {
      isPast |= &op == &marker;
      for (const MemoryEffect& effect : memoryEffectsOf(op)) {
        for (const analysis::Target& target : pointsTo.of(effect.pointer).targets) {
          if (effect.writes && !isPast) writtenBefore.insert(target.object);
          if (effect.reads && isPast) readAfter.insert(target.object);
          if (op.is(Opcode::Load) && !analysis::launchAround(op)) ofHost.insert(target.object);
        }
      }
    });
  }

  bool crosses(const Value* object) const {
    return writtenBefore.contains(object) && readAfter.contains(object) && !ofHost.contains(object);
  }

  Objects writtenBefore, readAfter;
  Objects ofHost;  ///< The host loads from these: they hold the scalars of checkpoints.
};

class Splitter {
 public:
  Splitter(Function& joint, const Turn& turn, ReverseMode& mode) : joint_(joint), turn_(turn), mode_(mode) {
    Traffic traffic(*turn.marker, analysis::PointsTo(joint));
    for (Op* op = &joint.body().front(); op != turn.marker; op = op->next()) {
      if (!op->is(Opcode::Alloc) || !traffic.crosses(op->result())) continue;
      kept_.emplace_back(op->result(), mode.residuals.size());
      mode.residuals.push_back({Residual::Buffer, op->result()->name});
    }
  }

  bool keepsNothing() const { return kept_.empty(); }

  void makeBackward() const {
    FunctionCopy copy(joint_);
    Function& backward = *copy.function;
    Op& marker = *copy.values[turn_.marker->result()]->op();
    Builder start = Builder::atStart(backward.body());
    Values residuals;
    for (auto [allocation, number] : kept_) residuals.push_back(addParameterFor(backward, allocation, number));
    Value* isKept = kept_.empty() ? start.boolean(false) : emitIsKept(start, residuals[0]);
    copy.values[turn_.keepsAllStates]->replaceUsesWith(isKept);

    analysis::PointsTo pointsTo(backward);
    removeResults(backward, pointsTo);
    for (Op* action : actionsBefore(marker, pointsTo))
      action->moveBefore(Builder(*action).createIf(isKept).region(1).yield());
    for (size_t i = 0; i < kept_.size(); ++i) useIfKept(copy.values[kept_[i].first], residuals[i], isKept);
    mode_.backward = std::move(copy.function);
  }

  /// Leaves the joint function as the forward one.
  Demand makeForward() const {
    while (turn_.marker->next() != &joint_.body().yield()) joint_.body().yield().previous()->erase();
    Builder end = Builder::atEnd(joint_.body());
    Demand demand{.needsRoom = !joint_.parameterWith({Role::Budget})};
    for (auto [allocation, number] : kept_) {
      // An empty one would not tell that it was kept.
      demand.sizes.push_back({number, Expr(end, allocation->op()->operand(0)).apply(Opcode::SMax, 1)});
      allocation->op()->replaceWith({addParameterFor(joint_, allocation, number)});
    }
    Value* first = joint_.parameterWith({Role::Residual, kept_[0].second});
    turn_.keepsAllStates->replaceUsesWith(emitIsKept(Builder::atStart(joint_.body()), first));
    demand.isPossible = end.emit(Opcode::And, {turn_.marker->operand(0), end.boolean(true)});
    for (const Op* allocation : collect(joint_.body(), Opcode::Alloc)) end.create(Opcode::Free, {allocation->result()});
    return demand;
  }

 private:
  Value* addParameterFor(Function& function, const Value* allocation, unsigned number) const {
    auto stride = static_cast<uint64_t>(std::max<int64_t>(allocation->op()->attributes.stride, 1));
    return residualParameter(function, mode_.residuals, number, {stride, {}});
  }

  /// Only the forward function writes the entry's buffers.
  static void removeResults(const Function& backward, const analysis::PointsTo& pointsTo) {
    auto writesResult = [&](const Op& op) {
      const Value* object = op.has(trait::Writes) ? pointsTo.of(op.operand(0)).single() : nullptr;
      return object && object->isArgument() && backward.role(object->index()).kind == Role::Primal;
    };
    auto hasEffect = [&](const Op& op) {
      if (!op.has(trait::Writes)) return op.is(Opcode::Fail);
      return std::ranges::any_of(pointsTo.of(op.operand(0)).targets, analysis::isGlobal, &analysis::Target::object);
    };
    for (Op* write : collect(backward.body(), writesResult)) write->erase();
    for (Op* launch : collect(backward.body(), Opcode::Launch))
      if (!analysis::isOrHolds(*launch, hasEffect)) launch->erase();
  }

  static std::vector<Op*> actionsBefore(const Op& marker, const analysis::PointsTo& pointsTo) {
    Traffic traffic(marker, pointsTo);
    auto isOfHost = [&](const analysis::Target& target) { return traffic.ofHost.contains(target.object); };
    bool isPast = false;
    return collect(marker.parent(), [&](const Op& op) {
      isPast |= &op == &marker;
      if (isPast || analysis::launchAround(op)) return false;
      return op.is(Opcode::Launch) ||
             (op.has(trait::Writes) && std::ranges::none_of(pointsTo.of(op.operand(0)).targets, isOfHost));
    });
  }

  static void useIfKept(Value* allocation, Value* residual, Value* isKept) {
    Op& op = *allocation->op();
    Builder before(op);
    op.setOperand(0, before.select(isKept, before.zero(Type::I64), op.operand(0)));
    std::vector<Op*> users = allocation->users();
    Value* either = Builder::after(op).select(isKept, residual, allocation);
    either->name = allocation->name;
    for (Op* user : users)
      for (size_t i = 0; i < user->operands().size() && !user->is(Opcode::Free); ++i)
        if (user->operand(i) == allocation) user->setOperand(i, either);
  }

  Function& joint_;
  const Turn& turn_;
  ReverseMode& mode_;
  std::vector<std::pair<Value*, unsigned>> kept_;  ///< Allocations, with the numbers of their residuals.
};

}  // namespace

ForwardFunction splitAtTurn(std::unique_ptr<Function> joint, const Turn& turn, ReverseMode& mode) {
  Splitter splitter(*joint, turn, mode);
  splitter.makeBackward();
  if (splitter.keepsNothing()) return {};
  Demand demand = splitter.makeForward();
  return {std::move(joint), {std::move(demand)}};
}

}  // namespace unweave::autodiff
