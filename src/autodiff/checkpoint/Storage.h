// The storage in which boundTapes keeps values and arrays.
#pragma once

#include <string>
#include <unordered_set>

#include "ir/Builder.h"

namespace unweave::autodiff::checkpoint {

/// The local memory of a thread that one loop may take, unless a few checkpoints are more than that.
constexpr int64_t kBytesPerLoop = 1024;

/// Declares storage for one launch.
class Storage {
 public:
  explicit Storage(ir::Op& launch) : launch_(launch) {}

  /// In front of the launch, and at the start of its kernel.
  ir::Builder host() const { return ir::Builder(launch_); }
  ir::Builder start() const { return ir::Builder::atStart(launch_.region()).at(launch_.location); }

  /// Global memory that lasts for the launch. `count` is an i64 of the host.
  ir::Op& scratch(ir::Type type, ir::Value* count, const std::string& name) const;

  /// These are i64 values of the host.
  ir::Value* blocks() const { return volume(ir::launch_operand::Grid); }
  ir::Value* threadsPerBlock() const { return volume(ir::launch_operand::Block); }
  ir::Value* wordsIn(ir::Value* object, ir::Type word) const;

  /// Zeroes a shared array at its declaration, so that no undefined part of it is ever copied to global memory.
  void define(ir::Value* array, ir::Type word);

 private:
  ir::Value* volume(unsigned firstOperand) const;

  ir::Op& launch_;
  std::unordered_set<const ir::Value*> defined_;
};

/// A local array that holds one value in each slot.
class Column {
 public:
  Column(const Storage& storage, ir::Type type, unsigned slots, const std::string& name);

  ir::Type type() const { return type_; }
  void store(const ir::Builder& at, ir::Value* slot, ir::Value* value) const;
  ir::Value* load(const ir::Builder& at, ir::Value* slot) const;

 private:
  ir::Type type_, stored_;
  std::string name_;
  ir::Value* array_;
};

/// Copies of a whole local or shared array, one in each slot. Of a shared array, each thread of the block holds a part.
/// The parts are local if they are small enough, and else in global memory.
class ArrayCopies {
 public:
  ArrayCopies(Storage& storage, ir::Value* array, ir::Type word, unsigned slots);

  /// The local memory that one slot takes.
  static int64_t bytesPerThread(const ir::Value* array);

  enum class Way : uint8_t { Save, Restore };
  /// Between barriers, if any of the arrays is shared.
  static void copyAll(const ir::Builder& at, const std::vector<ArrayCopies>& arrays, ir::Value* slot, Way way);

 private:
  bool isShared() const { return array_->definedBy(ir::Opcode::Shared) != nullptr; }
  void spillIfTooLarge(Storage& storage, unsigned slots);
  void copy(const ir::Builder& at, ir::Value* slot, Way way) const;

  ir::Value* array_;
  ir::Type word_;
  ir::Value* words_;
  ir::Value* wordsPerSlot_;
  ir::Value* copies_;
};

/// What a user reads as the name of the storage that belongs to a value.
std::string storageName(const std::string& name, const std::string& role);

}  // namespace unweave::autodiff::checkpoint
