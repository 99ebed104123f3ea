#pragma once

#include <mutex>
#include <unordered_map>

#include "analysis/control/Loops.h"
#include "runtime/Launch.h"

namespace unweave::analysis {

/// The part of a kernel that decides which addresses its threads reach, numbered so that it is quick to evaluate for
/// each new size. The kernel must outlive it.
class IndexSlice {
 public:
  using NodeId = unsigned;

  struct Node {
    enum class Kind : uint8_t {
      Given,     ///< A literal, a parameter, a coordinate, or what a step sets. Anything else may have any value.
      Computed,  ///< By `op`, from the operands.
      Select,
      Joined,  ///< A result of an `if`. The operands are its condition and what each arm yielded.
    };

    ir::Type type;
    Kind kind = Kind::Given;
    const ir::Op* op = nullptr;
    std::vector<NodeId> operands;
    unsigned zeroBits = 0;  ///< It is a multiple of two to this power.
  };

  struct Move {
    NodeId to, from;
  };

  /// An access, an `if`, a loop, a push, a pop, an `in_step_max` or a `fail`.
  struct Step {
    const ir::Op* op;
    NodeId node = 0;      ///< The address or the condition.
    unsigned number = 0;  ///< Of the access or the loop.
    std::array<std::vector<Step>, 2> regions;
    std::array<std::vector<Move>, 2> moves;  ///< Made at the end of each arm, or by the operation itself.
  };

  struct Carry {
    NodeId initial, argument, next, result;
    std::optional<NodeId> step;  ///< Of an induction.
    int64_t scale = 0;
  };

  struct Loop {
    const ir::Op* op;
    NodeId repeats;
    std::vector<Carry> carries;
    std::optional<LoopLimit> limit;
    NodeId last = 0;     ///< The limit's value,
    size_t counter = 0;  ///< and its counter among the carries.
    double cost = 0;     ///< Of one iteration, without the loops in it.
  };

  struct Access {
    const ir::Op* op;
    ir::Values objects;           ///< Those that it may reach. Empty if they are not known.
    std::vector<unsigned> loops;  ///< Those around it.
    bool dependsOnData;           ///< Whether its address does.
  };

  explicit IndexSlice(const ir::Function& kernel);

  /// All that an evaluation can tell of a launch.
  void describe(const runtime::LaunchRecord& launch, std::vector<uint64_t>& key) const;

  const ir::Function& kernel;
  /// The first twelve are threadIdx, blockIdx, blockDim and gridDim.
  std::vector<Node> nodes;
  std::unordered_map<const ir::Value*, NodeId> nodeOf;
  std::vector<Step> steps;
  std::vector<Loop> loops;
  std::vector<Access> accesses;  ///< In the order of walk.
  std::vector<NodeId> tapeColumns;

 private:
  class Slicer;
  std::vector<unsigned> numbersRead_;  ///< Parameters.
};

/// Remembers something for each of the launches that a slice can tell apart. Threads may share it.
template <class Value>
class PerLaunch {
 public:
  /// Only one thread makes a value at a time. If `make` throws, nothing is remembered.
  template <class Make>
  Value get(const IndexSlice& slice, const runtime::LaunchRecord& launch, Make&& make) const {
    constexpr size_t kMostLaunches = 1 << 14;
    std::scoped_lock lock(mutex_);
    slice.describe(launch, key_);
    if (auto found = values_.find(key_); found != values_.end()) return found->second;
    if (values_.size() == kMostLaunches) values_.clear();
    return values_.emplace(key_, make()).first->second;
  }

 private:
  using Key = std::vector<uint64_t>;
  struct Hash {
    size_t operator()(const Key& key) const {
      return std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
    }
  };

  mutable std::mutex mutex_;
  mutable Key key_;
  mutable std::unordered_map<Key, Value, Hash> values_;
};

}  // namespace unweave::analysis
