// Which bytes of which objects each action of a host program touches. That depends on where the host's pointers lead
// and on the sizes of a launch, so the answers are values that the backward function computes.
#pragma once

#include "autodiff/host/PrimalProgram.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff {

/// What an action does to one object, as host booleans. The first two may be true needlessly, and the last false.
struct Effect {
  ir::Value *reads, *writes;
  ir::Value* replaces;  ///< It writes every byte, and reads none.
};

class Footprints {
 public:
  /// Puts what it takes to answer for `objects` in front of each action of the program.
  Footprints(const PrimalProgram& program, const Objects& objects);

  /// Those of them that an operation may read or write itself.
  Objects touchedBy(const ir::Op& op) const;
  /// `values` must have passed the action, and `bytes` is the size of the object.
  Effect effectOf(const ir::Builder& at, const ir::Op& action, unsigned object, ir::Value* bytes,
                  const ir::Cloner& values) const;

  /// Whether a loop may write other parts of the object in other iterations. Only then are ranges worked out.
  bool isWrittenInParts(unsigned object) const { return writtenInParts_.contains(object); }
  /// Offsets into an object, as i64s. It is empty if `end` is not above `begin`.
  struct Range {
    ir::Value *begin, *end;

    static Range none(const ir::Builder& at);
    Range joined(const ir::Builder& at, const Range& other) const;
    ir::Value* overlaps(const ir::Builder& at, const Range& other) const;
  };
  enum class Use : uint8_t { Read, Write };
  /// Holds all the bytes of the object that the action uses in this way.
  Range rangeOf(const ir::Builder& at, const ir::Op& action, unsigned object, Use use, const ir::Cloner& values) const;

 private:
  /// The accesses of one action through one pointer.
  struct Touch {
    Use use;
    ObjectOffset place;                    ///< Without `which` if the host cannot tell.
    std::optional<rewrite::Span> reached;  ///< From the place.
    std::optional<rewrite::Span> covered;

    ir::Value* leadsTo(const ir::Builder& at, unsigned object, const ir::Cloner& values) const;
  };

  void findWrittenInParts();
  void addHostAction(const ir::Op& op);
  void addLaunch(ir::Op& launch, Use use);
  std::vector<Touch> touchesOf(const ir::Op& action, unsigned object, Use use) const;

  const PrimalProgram& program_;
  Objects objects_, writtenInParts_;
  std::unordered_map<const ir::Op*, std::vector<Touch>> touches_;
};

}  // namespace unweave::autodiff
