// The sizes of the residuals come from the forward function's host code, without its launches and its writes. Each
// demand notes its sizes where it stands. At the end they are granted in turn, while the arguments leave room.
#include "autodiff/residuals/Sizes.h"

#include "analysis/control/Loops.h"
#include "analysis/memory/Effects.h"
#include "ir/Expr.h"
#include "rewrite/build/MutableVariables.h"
#include "rewrite/guards/Ownership.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// One access says enough about the size of a buffer, and each that is tried costs time.
constexpr size_t kMostAccessesTried = 4;

class Measurer {
 public:
  Measurer(const ForwardFunction& forward, const std::vector<Residual>& residuals)
      : forward_(forward), residuals_(residuals), copy_(*forward.function), variables_(*copy_.function) {}

  std::unique_ptr<Function> build(bool knowsExtents) {
    Function& function = *copy_.function;
    Builder end = Builder::atEnd(function.body());
    Expr room(end, end.zero(Type::I64));
    if (std::ranges::any_of(forward_.demands, &Demand::needsRoom))
      for (Value* buffer : buffersNotCopied())
        room = room + room.with(knowsExtents ? end.emit(Opcode::Extent, {buffer}) : emitBytesReached(buffer, end));
    removeActions();
    for (Value* residual : function.parametersOfKind(Role::Residual)) residual->replaceUsesWith(end.zero(Type::Ptr));

    Value* sizes = function.addParameter(Type::Ptr, "residual_bytes", {Layout::of(Type::I64), true, {}});
    for (const Demand& demand : forward_.demands) {
      Values wanted = sizesAtEnd(demand, end);
      Expr total = room.like(0);
      for (Value* bytes : wanted) total = total + total.with(bytes);
      Expr isGranted = demand.needsRoom ? total <= room : room.with(end.boolean(true));
      if (demand.needsRoom) room = select(isGranted, room - total, room);
      for (size_t i = 0; i < wanted.size(); ++i) {
        Value* place = end.ptrAdd(sizes, end.integer(Type::I32, demand.sizes[i].residual), sizeof(int64_t));
        end.store(place, end.select(isGranted, wanted[i], room.like(0))).attributes.flags = flag::OnHost;
      }
    }
    variables_.promote();
    rewrite::removeDeadCode(function);
    keepOnlyParametersForSizes(sizes);
    return std::move(copy_.function);
  }

 private:
  /// The old contents of a buffer that is updated may have to be kept, and so take up its room.
  Values buffersNotCopied() const {
    std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(*forward_.function);
    Values buffers = copy_.function->parametersOfKind(Role::Primal);
    std::erase_if(buffers, [&](const Value* buffer) {
      return buffer->type() != Type::Ptr || (effects[buffer->index()].isRead && effects[buffer->index()].isWritten);
    });
    return buffers;
  }

  /// How far the launches outside loops index a buffer whose size is not known.
  Value* emitBytesReached(const Value* buffer, const Builder& end) {
    rewrite::Variable reached = variables_.declare(Type::I64, buffer->name + "_reached");
    for (Op* launch : collect(copy_.function->body(), Opcode::Launch)) {
      if (analysis::loopDepth(*launch) != 0) continue;
      std::vector<Op*> accesses = rewrite::accessesTo(buffer, launch->region(), pointsTo_);
      accesses.resize(std::min(accesses.size(), kMostAccessesTried));
      for (Op* access : accesses) {
        std::optional<rewrite::Span> span = rewrite::emitSpan(*launch, buffer, {access});
        if (!span) continue;
        Builder at(*launch);
        reached.set(at,
                    at.emit(Opcode::SMax, {reached.get(at), at.select(span->isValid, span->end, at.zero(Type::I64))}));
        break;
      }
    }
    return reached.get(end);
  }

  /// The host's stores to its own allocations stay, since it may load them again.
  void removeActions() const {
    auto isAction = [&](const Op& op) {
      if (analysis::launchAround(op)) return false;
      if (!op.is(Opcode::Store)) return op.has(trait::Writes | trait::Acts) && !op.is(Opcode::FreeMemory);
      return std::ranges::any_of(pointsTo_.of(op.operand(0)).targets, &Value::isArgument, &analysis::Target::object);
    };
    for (Op* action : collect(copy_.function->body(), isAction)) action->erase();
  }

  /// Zeros if the demand is not reached, or is impossible.
  Values sizesAtEnd(const Demand& demand, const Builder& end) {
    Value* isPossible = copy_.values[demand.isPossible];
    Builder at = Builder::after(*isPossible->op());
    Values sizes;
    for (const auto& [number, bytes] : demand.sizes) {
      rewrite::Variable size = variables_.declare(Type::I64, residuals_[number].name + "_bytes");
      size.set(at, at.select(isPossible, copy_.values[bytes], at.zero(Type::I64)));
      sizes.push_back(size.get(end));
    }
    return sizes;
  }

  void keepOnlyParametersForSizes(const Value* sizes) const {
    Function& function = *copy_.function;
    for (Role::Kind kind : {Role::DerivativeOf, Role::Residual})
      for (const Value* parameter : function.parametersOfKind(kind)) function.eraseParameter(parameter->index());
    function.role(sizes->index()) = {Role::Residual};
  }

  const ForwardFunction& forward_;
  const std::vector<Residual>& residuals_;
  FunctionCopy copy_;
  analysis::PointsTo pointsTo_{*copy_.function};
  rewrite::MutableVariables variables_;
};

}  // namespace

std::unique_ptr<Function> measureResiduals(const ForwardFunction& forward, const std::vector<Residual>& residuals,
                                           const Request& request) {
  return Measurer(forward, residuals).build(!request.sparesExtents);
}

}  // namespace unweave::autodiff
