#pragma once

#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "check/interpreter/Threads.h"
#include "ir/Diagnostic.h"

namespace unweave::check {

enum class Hazard : uint8_t {
  GridRace,    ///< Between blocks.
  GlobalRace,  ///< In global memory, within a block.
  SharedRace,
  DivergentBarrier,
  OutOfBounds,
  Misaligned,
  UninitializedRead,  ///< Of shared memory or of an allocation.
  InactiveLane,       ///< A shuffle reads a lane that does not take part.
  UseAfterFree,
  DoubleFree,
  InvalidFree,      ///< Of what is not the start of an allocation.
  NotFinite,        ///< An operation makes a NaN or an infinity that reaches global memory.
  MaskMismatch,     ///< The mask of a warp collective does not name the lanes that run it.
  UndefinedResult,  ///< Something depends on what a library leaves undefined.
};

/// Such as "grid-race".
std::string_view nameOf(Hazard kind);

struct Element {
  std::string array;
  int64_t index = 0;
};

struct Participant {
  Shape block;
  Shape thread;
};

struct Finding {
  Hazard kind;
  std::vector<unsigned> lines;  ///< One or two, in increasing order.
  ir::Diagnostic diagnostic;
  std::optional<Element> element;
  std::vector<Participant> participants;  ///< In the order in which the diagnostic names them. The host is none.
  std::vector<unsigned> gridBarriers;     ///< The lines of the barriers that would end a race, were they grid-wide.
};

/// The first finding of each kind for each pair of lines.
class Findings {
 public:
  /// The finding to fill in, or null if there is such a one already.
  Finding* add(Hazard kind, ir::Location where, ir::Location other);
  Finding* add(Hazard kind, ir::Location where) { return add(kind, where, where); }
  bool has(Hazard kind) const;

  const std::vector<Finding>& all() const { return all_; }

 private:
  using Line = std::pair<unsigned, const char*>;  ///< With its file's interned name.

  std::vector<Finding> all_;
  std::set<std::tuple<Hazard, Line, Line>> seen_;
};

}  // namespace unweave::check
