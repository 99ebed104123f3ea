// Runs a launch, one block after another. All the threads of a block go through the nested regions in step, each
// instruction under the list of those that are active. So a barrier has nothing to wait for, and a collective finds the
// operands of its whole warp in place.
//
// A thread that waits in a loop for another would wait for ever in step. In a kernel with such a loop, the code between
// collectives is therefore run by one thread at a time.
#pragma once

#include <unordered_map>

#include "check/interpreter/Bytecode.h"
#include "check/interpreter/Observer.h"
#include "runtime/Interrupt.h"

namespace unweave::check {

/// Without an observer, a bad access is a launch error. With one, nothing is printed.
void run(const Bytecode& program, const runtime::LaunchRecord& launch, Observer* observer);

class Machine {
 public:
  Machine(const Bytecode& program, const runtime::LaunchRecord& launch, Observer* observer);

  void run();

 private:
  /// A cell for each thread, or just one while all the threads that can see the value have the same.
  struct Register {
    Cell* cells = nullptr;
    size_t stride = 0;

    Cell& operator[](Thread thread) const { return cells[thread * stride]; }
    bool isUniform() const { return stride == 0; }
  };

  // Machine.cpp: registers, arithmetic and control flow.
  Register operand(const Instruction& instruction, size_t index) const {
    return registers_[instruction.operands[index]];
  }
  Register varying(Slot slot);
  void setUniform(Slot slot, const Cell& value, Threads threads);
  /// `isWhole` if no other thread will read the registers.
  void copy(std::span<const Slot> to, std::span<const Slot> from, Threads threads, bool isWhole);
  /// The bits of a value on which the course of the kernel depends.
  ir::Bits decisive(const Cell& value, const ir::Op& user) {
    if (value.taint) observer_->dependsOn(value.taint, user);
    return value.bits;
  }
  /// The threads in which a condition is false, and those in which it is true.
  std::array<std::vector<Thread>, 2> split(Register condition, const ir::Op& user, Threads threads);

  void execute(const Body& body, Threads threads);
  void execute(const Instruction& instruction, Threads threads);
  void compute(const Instruction& instruction, Threads threads);
  void definedIf(const Instruction& instruction, Threads threads);
  void coordinate(const Instruction& instruction, Threads threads);
  void branch(const Instruction& instruction, Threads threads);
  void loop(const Instruction& instruction, Threads threads);
  bool repeatsItself(const Body& loopBody, Threads threads) const;
  void print(const Instruction& instruction, Threads threads);
  [[noreturn]] void fail(const ir::Op& op, Thread thread, std::string_view cause, std::string remedy = "") const;

  // MachineMemory.cpp.
  void declare(const Instruction& instruction, Threads threads);
  /// Empty if the access is bad.
  std::optional<Access> resolve(const Instruction& instruction, Thread thread, ir::Type type);
  Taint announce(const Access& access, bool changes, bool isExclusive = false);
  void load(const Instruction& instruction, Threads threads);
  void store(const Instruction& instruction, Threads threads);
  void atomic(const Instruction& instruction, Threads threads);
  void push(const Instruction& instruction, Threads threads);
  void pop(const Instruction& instruction, Threads threads);

  // MachineCollectives.cpp.
  void barrier(const ir::Op& op, Threads threads);
  /// Compares the masks of a collective of the source with the lanes that are here.
  void meet(const Instruction& instruction, unsigned warp, Lanes present);
  void arrive(const Arrival& arrival);
  void barrierCount(const Instruction& instruction, Threads threads);
  void warpBarrier(const Instruction& instruction, Threads threads);
  void vote(const Instruction& instruction, Threads threads);
  void shuffle(const Instruction& instruction, unsigned warp, Lanes present);
  void inStepMax(const Instruction& instruction, Threads threads);

  const Bytecode& bytecode_;
  const runtime::LaunchRecord& launch_;
  Observer* observer_;
  bool watchesNumbers_;
  size_t threadCount_;
  uint64_t block_ = 0;
  runtime::Allocation cells_;
  std::vector<Register> registers_;
  AddressSpace arrays_;
  runtime::InterruptPoll pollInterrupt_;
  Meetings meetings_{threadCount_};
  std::unordered_map<Slot, std::vector<std::vector<Cell>>> tapes_;  ///< By the register of a tape, then by thread.
  uint64_t changes_ = 0;                                            ///< Counts the changes to memory, and pops.
};

}  // namespace unweave::check
