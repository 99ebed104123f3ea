#include "ir/IR.h"

#include <algorithm>
#include <unordered_set>

namespace unweave::ir {
namespace {

Values pointersTo(const std::vector<std::unique_ptr<Value>>& owned) {
  Values values;
  values.reserve(owned.size());
  for (const auto& value : owned) values.push_back(value.get());
  return values;
}

void removeOne(std::vector<Op*>& users, const Op* user) {
  auto found = std::find(users.rbegin(), users.rend(), user);
  if (found == users.rend()) return;
  *found = users.back();
  users.pop_back();
}

Value* optionalOperand(const Op& op, size_t index) {
  return index < op.operands().size() ? op.operand(index) : nullptr;
}

void setOptionalOperand(Op& op, size_t index, Value* value) {
  if (optionalOperand(op, index)) op.eraseOperand(index);
  if (value) op.addOperand(value);
}

}  // namespace

Op* Value::definedBy(Opcode opcode) const { return op_ && op_->is(opcode) ? op_ : nullptr; }

Op* Value::definer() const { return region_ ? region_->parentOp() : op_; }

Region* Value::region() const { return op_ ? &op_->parent() : region_; }

bool Value::is(double number) const {
  if (!isConstant()) return false;
  if (isFloat(type_)) return asFloat() == number;
  return (type_ == Type::Bool ? static_cast<double>(bits_) : static_cast<double>(asInteger())) == number;
}

void Value::replaceUsesWith(Value* other) {
  if (other == this) return;
  while (!users_.empty()) {
    Op* user = users_.back();
    user->setOperand(std::ranges::find(user->operands(), this) - user->operands().begin(), other);
  }
}

Op::Op(Opcode opcode, Region* parent) : opcode_(opcode), parent_(parent) {}

Op::~Op() = default;

void Op::setOperand(size_t index, Value* value) {
  if (operands_[index]) removeOne(operands_[index]->users_, this);
  operands_[index] = value;
  if (!value->isLiteral()) value->users_.push_back(this);
}

void Op::addOperand(Value* value) {
  operands_.push_back(nullptr);
  setOperand(operands_.size() - 1, value);
}

void Op::eraseOperand(size_t index) {
  removeOne(operands_[index]->users_, this);
  operands_.erase(operands_.begin() + index);
}

Values Op::results() const { return pointersTo(results_); }

Value* Op::addResult(Type type) {
  Value* value = results_.emplace_back(std::make_unique<Value>(Value::Kind::Result, type)).get();
  value->op_ = this;
  value->index_ = results_.size() - 1;
  return value;
}

void Op::eraseResult(size_t index) {
  if (!result(index)->isUnused()) internalError("erased a result that is in use");
  results_.erase(results_.begin() + index);
  for (; index < results_.size(); ++index) results_[index]->index_ = index;
}

Region& Op::addRegion() { return *regions_.emplace_back(std::make_unique<Region>(function(), this)); }

Op* Op::parentOp() const { return parent_->parentOp(); }

Function& Op::function() const { return parent_->function(); }

Op* Op::previous() const { return position_ == parent_->ops_.begin() ? nullptr : &*std::prev(position_); }

Op* Op::next() const { return this == &parent_->yield() ? nullptr : &*std::next(position_); }

void Op::moveBefore(Op& other) {
  other.parent_->ops_.splice(other.position_, parent_->ops_, position_);
  parent_ = other.parent_;
}

void Op::dropOperands() {
  while (!operands_.empty()) eraseOperand(operands_.size() - 1);
  for (const auto& region : regions_)
    for (Op& nested : *region) nested.dropOperands();
}

void Op::erase() {
  dropOperands();
  for (const auto& result : results_)
    if (!result->isUnused()) internalError("erased '" + std::string(info().mnemonic) + "' while it is in use");
  parent_->ops_.erase(position_);
}

void Op::replaceWith(const Values& values) {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (values[i]->name.empty() && !values[i]->isLiteral()) values[i]->name = results_[i]->name;
    results_[i]->replaceUsesWith(values[i]);
  }
  erase();
}

Region::Region(Function& function, Op* parent) : function_(&function), parent_(parent) {
  ops_.emplace_back(Opcode::Yield, this);
  ops_.back().position_ = ops_.begin();
}

bool Region::encloses(const Region* other) const {
  while (other && other != this) other = other->parent_ ? &other->parent_->parent() : nullptr;
  return other != nullptr;
}

Values Region::arguments() const { return pointersTo(arguments_); }

Value* Region::addArgument(Type type) {
  Value* value = arguments_.emplace_back(std::make_unique<Value>(Value::Kind::Argument, type)).get();
  value->region_ = this;
  value->index_ = arguments_.size() - 1;
  return value;
}

void Region::eraseArgument(size_t index) {
  if (!argument(index)->isUnused()) internalError("erased an argument that is in use");
  arguments_.erase(arguments_.begin() + index);
  for (; index < arguments_.size(); ++index) arguments_[index]->index_ = index;
}

std::vector<Op*> Region::ops() const {
  std::vector<Op*> ops;
  ops.reserve(ops_.size());
  for (Op& op : ops_) ops.push_back(&op);
  ops.pop_back();
  return ops;
}

Op& Region::insertBefore(Op& position, Opcode opcode) {
  auto inserted = ops_.emplace(position.position_, opcode, this);
  inserted->position_ = inserted;
  return *inserted;
}

Function::Function(Kind kind, std::string name)
    : kind(kind), name(std::move(name)), body_(std::make_unique<Region>(*this, nullptr)) {}

Value* Function::addParameter(Type type, std::string name, BufferInfo buffer, Role role) {
  Value* parameter = body_->addArgument(type);
  parameter->name = std::move(name);
  buffers_.push_back(std::move(buffer));
  roles_.push_back(role);
  return parameter;
}

void Function::eraseParameter(size_t index) {
  body_->eraseArgument(index);
  buffers_.erase(buffers_.begin() + static_cast<ptrdiff_t>(index));
  roles_.erase(roles_.begin() + static_cast<ptrdiff_t>(index));
}

Value* Function::parameterWith(Role role) const {
  auto found = std::ranges::find(roles_, role);
  return found == roles_.end() ? nullptr : parameter(found - roles_.begin());
}

Values Function::parametersOfKind(Role::Kind kind) const {
  Values found = body_->arguments();
  std::erase_if(found, [&](const Value* parameter) { return roles_[parameter->index()].kind != kind; });
  return found;
}

Value* Function::constant(Type type, Bits bits) {
  bits = truncated(bits, type);
  Value& value = constants_.try_emplace({type, bits}, Value::Kind::Constant, type).first->second;
  value.bits_ = bits;
  return &value;
}

Value* Function::number(Type type, double value) {
  return isFloat(type) ? constant(type, floatBits(value, type)) : integer(type, static_cast<int64_t>(value));
}

Value* Function::undefined(Type type) {
  return &undefined_.try_emplace(type, Value::Kind::Undefined, type).first->second;
}

Value* exclusiveOf(const Op& atomic) {
  return atomic.isAtomic() && !atomic.is(Opcode::AtomicCas) ? optionalOperand(atomic, 2) : nullptr;
}

Value* offsetOf(const Op& shared) { return optionalOperand(shared, 1); }

void setExclusive(Op& atomic, Value* exclusive) { setOptionalOperand(atomic, 2, exclusive); }

void setOffset(Op& shared, Value* offset) { setOptionalOperand(shared, 1, offset); }

std::vector<Op*> collect(const Region& region, Opcode opcode) {
  return collect(region, [&](const Op& op) { return op.is(opcode); });
}

trait::Set deepTraits(const Op& op) {
  trait::Set traits = op.is(Opcode::Yield) ? trait::None : op.info().traits;
  if (op.hasFlag(flag::Volatile)) traits |= trait::Orders;
  for (const auto& region : op.regions())
    for (const Op& nested : *region) traits |= deepTraits(nested);
  return traits;
}

Values freeValues(const Region& region) {
  Values free;
  std::unordered_set<const Value*> seen;
  walk(region, [&](const Op& op) {
    for (Value* operand : op.operands())
      if (!operand->isLiteral() && !region.defines(operand) && seen.insert(operand).second) free.push_back(operand);
  });
  return free;
}

}  // namespace unweave::ir
