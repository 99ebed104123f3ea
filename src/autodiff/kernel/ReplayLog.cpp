// After its first word, the log is an array of records {value, next}, which form lists. Further records come from the
// end of the array, so the number of results need not be known. A launch claims a record for each thread, where that
// thread's list starts. The host has a list too, unless the function is a single launch: it starts at the first record,
// and holds what the host read back and where each launch's records start.
#include "autodiff/kernel/ReplayLog.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "autodiff/DerivativeFunction.h"
#include "ir/Idioms.h"
#include "rewrite/build/MutableVariables.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

constexpr int kWordBytes = 8, kRecordBytes = 16;
/// The first guesses at the size of an unbounded log.
constexpr int kGuessForThread = 64, kGuessForHost = 1 << 16;

class Log {
 public:
  explicit Log(Function& function)
      : hasHostList_(!onlyLaunch(function)),
        log_(function.addParameter(Type::Ptr, "log", {Layout::of(Type::I64), true, {}}, {Role::Residual})),
        start_(Builder::atStart(function.body())),
        variables_(function),
        hostCursor_(variables_.declare(Type::I64, "log_offset")) {
    hostCursor_.set(start_, start_.integer(Type::I64, kWordBytes));
  }

  void record(const std::vector<Op*>& ops) {
    capacity_ = start_.emit(Opcode::Extent, {log_});
    if (hasHostList_) start_.store(log_, start_.integer(Type::I64, kWordBytes + kRecordBytes));
    for (Op* op : ops) {
      Op* launch = analysis::launchAround(*op);
      if (!launch) {
        recordOnHost(Builder::after(*op), op->result());
        continue;
      }
      if (!cursors_.contains(launch)) startThreads(*launch, claimForThreads(*launch));
      recordInThread(*op, cursors_.at(launch), op == ops.back() && analysis::loopDepth(*op) == 0);
    }
    variables_.promote();
  }

  RecalledLoads recall(const std::vector<Op*>& ops) {
    RecalledLoads loads;
    for (Op* op : ops) {
      Op* launch = analysis::launchAround(*op);
      if (launch && !cursors_.contains(launch))
        startThreads(*launch, hasHostList_ ? recallOnHost(Builder(*launch), Type::I64) : firstRecord());
      Type type = op->result()->type();
      Value* value = launch ? recallInThread(*op, cursors_.at(launch)) : recallOnHost(Builder(*op), type);
      value->name = op->result()->name;
      if (!launch && op->is(Opcode::Load) && type != Type::Ptr) {
        loads.emplace(op, value);
        continue;
      }
      op->result()->replaceUsesWith(value);
      if (!op->stores()) op->erase();
    }
    variables_.promote();
    return loads;
  }

 private:
  Value* firstRecord() const { return start_.integer(Type::I64, kWordBytes); }

  static Value* linkOf(const Builder& at, Value* record) {
    return at.ptrAdd(record, at.integer(Type::I32, 1), kWordBytes);
  }

  void write(const Builder& at, Value* offset, Value* value, Value* next) const {
    at.ifThen(Expr(at, offset) + kRecordBytes <= Expr(at, capacity_), [&](const Builder& inside) {
      Value* record = inside.ptrAdd(log_, offset, 1);
      inside.store(record, inside.resize(value, storedType(value->type()), false));
      inside.store(linkOf(inside, record), next);
    });
  }

  /// The value, and the offset of the next record.
  std::pair<Value*, Value*> read(const Builder& at, Value* offset, Type type) const {
    Value* record = at.ptrAdd(log_, offset, 1);
    return {at.resize(at.load(storedType(type), record), type, false), at.load(Type::I64, linkOf(at, record))};
  }

  Value* claimOnHost(const Builder& at, Expr bytes) const {
    Value* end = hasHostList_ ? at.load(Type::I64, log_) : firstRecord();
    at.store(log_, bytes + bytes.with(end));
    return end;
  }

  void recordOnHost(const Builder& at, Value* value) const {
    Value* next = claimOnHost(at, {at, at.integer(Type::I64, kRecordBytes)});
    write(at, hostCursor_.get(at), value, next);
    hostCursor_.set(at, next);
  }

  Value* recallOnHost(const Builder& at, Type type) const {
    auto [value, next] = read(at, hostCursor_.get(at), type);
    hostCursor_.set(at, next);
    return value;
  }

  Value* claimForThreads(Op& launch) const {
    Builder host(launch);
    Expr bytes(host, host.integer(Type::I64, kRecordBytes));
    for (unsigned i = 0; i < launch_operand::SharedBytes; ++i) bytes = bytes * bytes.with(launch.operand(i));
    Value* first = claimOnHost(host, bytes);
    if (hasHostList_) recordOnHost(host, first);
    return first;
  }

  void startThreads(Op& launch, Value* first) {
    Builder start = Builder::atStart(launch.region());
    Expr blockSize(start, start.resize(start.threadsPerBlock(), Type::I64, false));
    Expr thread = blockSize * blockSize.with(start.linearIndex(Opcode::BlockIdx)) +
                  blockSize.with(start.resize(start.linearIndex(Opcode::ThreadIdx), Type::I64, false));
    Op& cursor =
        start.create(Opcode::Local, {start.integer(Type::I64, kWordBytes)}, {Type::Ptr}, {.stride = kWordBytes});
    start.store(cursor.result(), thread * kRecordBytes + thread.with(first));
    cursors_[&launch] = cursor.result();
  }

  void recordInThread(Op& op, Value* cursor, bool isLast) const {
    Builder at = Builder::after(op);
    Value* offset = at.load(Type::I64, cursor);
    Value* next = isLast ? offset : at.emit(Opcode::AtomicAdd, {log_, at.integer(Type::I64, kRecordBytes)});
    at.store(cursor, next);
    write(at, offset, op.result(), next);
  }

  Value* recallInThread(Op& op, Value* cursor) const {
    Builder at = Builder::after(op);
    auto [value, next] = read(at, at.load(Type::I64, cursor), op.result()->type());
    at.store(cursor, next);
    return value;
  }

  bool hasHostList_;
  Value* log_;
  Builder start_;
  rewrite::MutableVariables variables_;
  rewrite::Variable hostCursor_;
  Value* capacity_ = nullptr;
  std::unordered_map<const Op*, Value*>
      cursors_;  ///< By launch: where each thread keeps the offset of its next record.
};

std::vector<Op*> loggedOps(const Function& function) {
  analysis::PointsTo pointsTo(function);
  return unrepeatableOps(function, Nondeterminism(function, pointsTo));
}

}  // namespace

std::vector<Op*> unrepeatableOps(const Function& function, const Nondeterminism& nondeterminism) {
  return collect(function.body(), [&](const Op& op) { return nondeterminism.hasUnrepeatableResult(op); });
}

Demand recordResults(Function& function, std::vector<Residual>& residuals) {
  std::vector<Op*> ops = loggedOps(function);
  Op* launch = onlyLaunch(function);
  bool isBounded = launch && std::ranges::none_of(ops, [](const Op* op) { return analysis::loopDepth(*op) != 0; });
  residuals.push_back({isBounded ? Residual::Log : Residual::UnboundedLog, "log"});

  Builder at = launch ? Builder(*launch) : Builder::atStart(function.body());
  Expr bytes(at, at.integer(Type::I64, isBounded ? kRecordBytes * std::ssize(ops)
                                       : launch  ? kGuessForThread
                                                 : kGuessForHost));
  for (unsigned i = 0; launch && i < launch_operand::SharedBytes; ++i) bytes = bytes * bytes.with(launch->operand(i));
  Value* size = bytes.apply(Opcode::SMax, 0) + kWordBytes;
  Demand demand{at.emit(Opcode::Not, {at.boolean(false)}), {{0, size}}, false};
  Log(function).record(ops);
  return demand;
}

RecalledLoads recallResults(Function& function) {
  std::vector<Op*> ops = loggedOps(function);
  return Log(function).recall(ops);
}

}  // namespace unweave::autodiff
