#pragma once

#include <unordered_map>

#include "autodiff/checkpoint/Storage.h"

namespace unweave::autodiff::checkpoint {

/// Lets the threads that wrote to an array at any addresses take their writes back, in bounded global memory.
///
/// An undo log has levels, each with room for every word of the array. The first thread to write a word at some level
/// saves the old value there, and links the word into a list of its own. To roll a level back, every thread walks its
/// list, which leaves the level empty. Levels must be rolled back in the opposite order to that in which they were
/// written, with a barrier between them wherever the writes had one.
///
/// Threads that never wait for one another may store one same value to a word and read it, and none of them may take
/// that back. Such a word changes only before it is first read, so a store is noted only if it changes a word that has
/// been read. No other old value is ever looked at.
class UndoLog {
 public:
  /// No write to `object` may be smaller than `word`.
  UndoLog(Storage& storage, ir::Value* object, ir::Type word);

  /// Adds levels for `owner`, unless it has some already.
  void reserve(const ir::Op& owner, unsigned count);
  ir::Value* firstLevel(const ir::Op& owner) const;

  /// Adds code in front of a store or atomic. `mayMiss` says that it could also write to another array.
  void note(ir::Op& write, ir::Value* level, bool mayMiss) const;
  /// Adds code behind a load. Every load of the replay that is run again and may read the array needs it.
  void markRead(ir::Op& load, bool mayMiss) const;
  void rollBack(const ir::Builder& at, ir::Value* level) const;

 private:
  /// The indices of the words that an access touches, and where to put the code that uses them.
  std::pair<ir::Builder, ir::Values> wordsOf(const ir::Builder& at, const ir::Op& access, bool mayMiss) const;
  ir::Builder whereReadWordChanges(const ir::Builder& at, const ir::Op& store, const ir::Values& words) const;
  ir::Value* markOf(const ir::Builder& at, ir::Value* index) const;
  void fence(const ir::Builder& at) const;
  void noteWord(const ir::Builder& at, ir::Value* index, ir::Value* level, bool isContended) const;
  /// The addresses of a word's old value and of its link.
  std::pair<ir::Value*, ir::Value*> entryOf(const ir::Builder& at, ir::Value* index, ir::Value* level) const;

  ir::Value* object_;
  ir::Type word_;
  ir::Value* words_;
  ir::Value* instances_;  ///< How many of the array there are in the grid.
  ir::Op* entries_;       ///< The product that gives the size of `old_` and `links_`.
  ir::Value* old_;
  /// A head is 1 + the index of a word, or 0 for none. A link is 1 + the head that it replaced, or 0 if it is free.
  ir::Value* links_;
  ir::Value* heads_;
  ir::Value* marks_ = nullptr;  ///< 1 for each word that has been read. A local array needs none.
  std::unordered_map<const ir::Op*, unsigned> firstLevels_;
  unsigned levels_ = 0;
};

}  // namespace unweave::autodiff::checkpoint
