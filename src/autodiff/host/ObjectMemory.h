#pragma once

#include "autodiff/host/ObjectOffsets.h"

namespace unweave::autodiff {

/// Where a backward function has one state of each object, or its shadow.
struct Locations {
  ir::Values starts;  ///< By object.
  Objects pinned;     ///< These may not be written where they are: they are arguments, or a sweep is waiting for them.
  /// Host booleans: the object may be written where it is all the same, since no byte that was read ever is.
  std::map<unsigned, ir::Value*> appendOnly;

  ir::Value* start(const ir::Builder& at, const ObjectOffset& place) const;
  ir::Value* address(const ir::Builder& at, const ObjectOffset& place) const;
};

/// Makes room for objects in a backward function.
class ObjectMemory {
 public:
  struct Object {
    std::string name;
    int64_t stride;
    ir::Value* bytes;
    ir::Value* skew;  ///< How far past an aligned address it must start.
  };

  explicit ObjectMemory(std::vector<Object> objects) : objects_(std::move(objects)) {}

  const Object& operator[](unsigned object) const { return objects_[object]; }
  ir::Value* bytesOf(const ir::Builder& at, const ObjectOffset& place) const;

  /// Allocations that are freed together.
  class Scope {
   public:
    ir::Value* allocate(const ir::Builder& at, ir::Value* bytes, std::string name, ir::Attributes attributes);
    /// Room for `bytes` that start as the object does.
    ir::Value* allocate(const ir::Builder& at, const Object& object, ir::Value* bytes, ir::flag::Set flags = 0);
    void release(const ir::Builder& at) const;

   private:
    ir::Values allocations_;
  };

  /// Moves a pinned object to new memory if `isWritten`, with its contents if `isKept`. Both are host booleans.
  void makeWritable(const ir::Builder& at, unsigned object, ir::Value* isWritten, ir::Value* isKept,
                    Locations& locations, Scope& scope) const;

 private:
  std::vector<Object> objects_;
};

}  // namespace unweave::autodiff
