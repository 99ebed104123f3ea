#pragma once

#include "autodiff/host/Places.h"

namespace unweave::autodiff {

/// Where a backward function has one state of each object, or its shadow.
struct Locations {
  ir::Values starts;  ///< By object.
  Objects pinned;     ///< These may not be written where they are: they are arguments, or a sweep is waiting for them.

  ir::Value* start(const ir::Builder& at, const Place& place) const;
  ir::Value* address(const ir::Builder& at, const Place& place) const;
};

/// Makes room for objects in a backward function.
class Memory {
 public:
  struct Object {
    std::string name;
    int64_t stride;
    ir::Value* bytes;
    ir::Value* skew;  ///< How far past an aligned address it must start.
  };

  explicit Memory(std::vector<Object> objects) : objects_(std::move(objects)) {}

  const Object& operator[](unsigned object) const { return objects_[object]; }
  ir::Value* bytesOf(const ir::Builder& at, const Place& place) const;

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

  /// Moves those of the objects that are pinned to new memory, with their contents if they are in `kept`.
  void makeWritable(const ir::Builder& at, const Objects& objects, const Objects& kept, Locations& locations,
                    Scope& scope) const;

 private:
  std::vector<Object> objects_;
};

}  // namespace unweave::autodiff
