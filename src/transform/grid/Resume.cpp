// Every iteration goes through the whole kernel, and a thread works only while its `place` is 0. The grid barriers are
// numbered from 1. At barrier b a working thread stops, with place -b. In the next iteration it has place b, finds its
// way through branches and loops to that barrier, and works again from there. The values that it needs on the way or
// afterwards are kept in local memory.
#include "transform/grid/Resume.h"

#include <unordered_map>

#include "ir/Idioms.h"
#include "transform/grid/Levels.h"
#include "transform/grid/Scratch.h"

namespace unweave::transform::grid {
namespace {

using namespace ir;

class Resumer {
 public:
  explicit Resumer(Op& launch) : kernel_(launch.region()), levels_(launch) {}

  void run() {
    std::vector<Op*> ops = kernel_.ops();
    std::erase_if(ops, [](const Op* op) { return op->has(trait::Allocates); });
    place_ = addLocal(Type::I32, "place");
    Builder at = Builder::atEnd(kernel_);
    at.store(place_, at.zero(Type::I32));
    Op& loop = at.createLoop(at.boolean(true));
    loop.attributes.flags |= flag::Evaluated;
    for (Op* op : ops) op->moveBefore(loop.region().yield());
    rewrite(loop.region());

    Builder end = Builder::atEnd(loop.region());
    Expr next = -placeAt(end);
    end.store(place_, next);
    loop.region().yield().setOperand(0, next.apply(Opcode::Ne, 0));
    for (Op* user : collect(loop.region(), [](const Op&) { return true; })) reloadOperands(*user);
  }

 private:
  /// Returns the end of the region's work.
  Builder rewrite(const Region& region) {
    Op* work = nullptr;
    auto workBefore = [&](Op& position) {
      Builder at(position);
      if (!work) work = &at.createIf(placeAt(at).equals(0));
      return Builder::atEnd(work->region(0)).at(position.location);
    };
    for (Op* op : region.ops()) {
      Builder at = workBefore(*op);
      if (!levels_.splits(*op)) {
        op->moveBefore(at.position());
        continue;
      }
      if (op->is(Opcode::GridBarrier)) {
        stopAndResume(*op, at);
      } else {
        rewriteControl(*op, at);
      }
      work = nullptr;
    }
    return workBefore(region.yield());
  }

  void stopAndResume(Op& barrier, const Builder& work) {
    work.create(Opcode::Barrier, {});  // shows the threads of the block that miss it
    work.store(place_, work.integer(Type::I32, -++barriers_));
    Builder at(barrier);
    at.ifThen(placeAt(at).equals(barriers_), [&](const Builder& inside) { inside.store(place_, at.zero(Type::I32)); });
    barrier.erase();
  }

  /// The operands of an `if` or a `loop`, and what its regions yield, go through local memory.
  void rewriteControl(Op& control, const Builder& work) {
    Values variables = {addLocal(Type::Bool, "go")};
    for (const Value* result : control.results()) {
      variables.push_back(locals_[result] = addLocal(result->type(), result->name));
      if (control.is(Opcode::Loop)) locals_[control.region().argument(result->index())] = variables.back();
    }
    storeOperands(control, work, variables);
    int first = barriers_ + 1;
    for (const auto& region : control.regions())
      storeOperands(region->yield(), rewrite(*region), std::span(variables).subspan(control.is(Opcode::If)));

    Builder before(control);
    Expr place = placeAt(before);
    Expr isPassing = place.equals(0), isAhead = place >= first;
    Op& gate = before.createIf(isPassing | (isAhead & (place <= barriers_)));
    control.moveBefore(gate.region(0).yield());
    control.setOperand(0, loadAny(Builder(control), Type::Bool, variables[0]));
    if (control.is(Opcode::If)) return;
    Builder end = Builder::atEnd(control.region());
    Expr isWorking = placeAt(end).equals(0);
    control.region().yield().setOperand(0, isWorking & Expr(end, loadAny(end, Type::Bool, variables[0])));
  }

  /// All are read before any is stored, since a loop may swap its values.
  void storeOperands(Op& op, const Builder& at, std::span<Value* const> variables) {
    Values values;
    for (size_t i = 0; i < op.operands().size(); ++i) {
      values.push_back(visibleAt(op.operand(i), at.position()));
      op.setOperand(i, op.function().undefined(values.back()->type()));
    }
    for (size_t i = 0; i < values.size(); ++i) storeAny(at, variables[i], values[i]);
  }

  void reloadOperands(Op& user) {
    for (size_t i = 0; i < user.operands().size(); ++i) user.setOperand(i, visibleAt(user.operand(i), user));
  }

  Value* visibleAt(Value* value, Op& position) {
    if (value->isLiteral()) return value;
    bool isInScope = value->region()->encloses(&position.parent());
    if (isInScope && !locals_.contains(value)) return value;
    if (!locals_.contains(value) && !kept_.contains(value))
      storeAny(Builder::after(*value->op()), kept_[value] = addLocal(value->type(), value->name), value);
    return loadAny(Builder(position), value->type(), locals_.contains(value) ? locals_[value] : kept_[value]);
  }

  Value* addLocal(Type type, const std::string& name) const {
    return declareLocal(Builder::atStart(kernel_), storedType(type), 1, name);
  }

  Expr placeAt(const Builder& at) const { return {at, at.load(Type::I32, place_)}; }

  const Region& kernel_;
  Levels levels_;
  Value* place_ = nullptr;
  int barriers_ = 0;
  std::unordered_map<const Value*, Value*> locals_;  ///< Of the values that exist only there.
  std::unordered_map<const Value*, Value*> kept_;    ///< Of those that are used outside the work that computes them.
};

}  // namespace

void makeResumable(Op& launch) { Resumer(launch).run(); }

}  // namespace unweave::transform::grid
