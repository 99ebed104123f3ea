#include "check/hazards/Report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "analysis/control/Nesting.h"
#include "analysis/launch/Overruns.h"

namespace unweave::check {
namespace {

using enum ir::Opcode;

struct Participles {
  std::string_view present, past;
};

Participles participlesOf(const ir::Op& access) {
  if (access.is(Load)) return {"reading", "read"};
  if (access.is(Store)) return {"writing", "written"};
  return access.is(AtomicAdd) ? Participles{"adding to", "added to"} : Participles{"updating", "updated"};
}

std::string remedyForRace(const Access& access, const Rival& rival, Hazard kind) {
  if (access.op.is(Store) && rival.op == &access.op)
    return kind == Hazard::GridRace ? "give each block its own element, or combine the values with an atomic"
                                    : "give each thread its own element, or combine the values with an atomic";
  if (kind == Hazard::GridRace) return "use two launches: nothing orders the blocks of one launch";
  if (warpOf(access.thread) == warpOf(rival.thread))
    return "put __syncthreads() or __syncwarp() between them: the lanes of a warp need not run in step";
  return "put __syncthreads() between them";
}

void noteUse(ir::Diagnostic& diagnostic, const ir::Op& user) {
  if (user.location && user.location.line != diagnostic.location.line)
    diagnostic.notes.push_back({user.location, "the value matters here"});
}

using Ops = std::vector<const ir::Op*>;

unsigned depthOf(const ir::Op* op) { return op ? 1 + depthOf(op->parentOp()) : 0; }

/// The least nested is the one that most threads reach, and the cheapest to split at.
void addOutermost(Ops& chosen, const Ops& barriers) {
  if (!barriers.empty()) chosen.push_back(*std::ranges::min_element(barriers, {}, depthOf));
}

/// The block barriers that would keep two accesses of a kernel apart in all blocks, if they were grid-wide: one between
/// them and, in a loop, one on the way round. They come in the order of their lines.
///
/// `areInSamePhase` says that both blocks had passed equally many barriers. Then none would, whatever the text shows.
Ops barriersBetween(const ir::Op& a, const ir::Op& b, bool areInSamePhase) {
  Ops chosen;
  if (areInSamePhase) return chosen;
  const ir::Op* loop = analysis::loopAround(a, b);
  Ops between, around;
  bool isBetween = false;
  ir::walk(loop ? loop->region() : a.function().body(), [&](const ir::Op& op) {
    isBetween ^= (&op == &a) != (&op == &b);
    if (op.is(Barrier)) (isBetween ? between : around).push_back(&op);
  });
  addOutermost(chosen, between);
  if (loop) addOutermost(chosen, around);
  std::ranges::sort(chosen, {}, [](const ir::Op* barrier) { return barrier->location.line; });
  return chosen;
}

/// Names the barriers that the author may have trusted, and offers to make them do what was meant.
void offerRepair(Finding& finding, const Access& access, const Rival& rival) {
  std::string options;
  bool canBeNamed = true;
  for (const ir::Op* barrier : barriersBetween(access.op, *rival.op, rival.isInSamePhase)) {
    ir::Location where = barrier->location;
    if (!finding.gridBarriers.empty() && finding.gridBarriers.back() == where.line) continue;
    finding.diagnostic.notes.push_back({where, "__syncthreads() orders only the threads of one block"});
    finding.gridBarriers.push_back(where.line);
    options += fmt::format(" --grid-barrier {}", where.line);
    ir::Location kernel = access.op.function().location;
    canBeNamed &= !kernel || where.file == kernel.file;
  }
  if (!canBeNamed) finding.gridBarriers.clear();
  if (finding.gridBarriers.empty()) return;
  finding.diagnostic.help =
      fmt::format("use two launches, or pass{} (in Python, grid_barriers=[{}]) to have the kernel split there", options,
                  fmt::join(finding.gridBarriers, ", "));
}

/// Such as "1 / 0" or "log(-2)".
std::string describeOperation(const ir::Op& op, std::span<const double> operands) {
  constexpr std::pair<ir::Opcode, std::string_view> kOperators[] = {{FAdd, " + "}, {AtomicAdd, " + "},   {FSub, " - "},
                                                                    {FMul, " * "}, {ZeroWinsMul, " * "}, {FDiv, " / "}};
  for (auto [opcode, symbol] : kOperators)
    if (op.is(opcode)) return fmt::format("{:g}", fmt::join(operands, symbol));
  if (op.is(FloatCast)) return fmt::format("{:g} as an {}", operands[0], ir::nameOf(op.result()->type()));
  return fmt::format("{}({:g})", op.info().mnemonic, fmt::join(operands, ", "));
}

}  // namespace

Participant Report::participant(uint64_t block, Thread thread) const {
  Participant found;
  for (size_t axis = 0; axis < 3; ++axis) {
    found.block[axis] = coordinateOf(block, launch_.grid, axis);
    found.thread[axis] = coordinateOf(thread, launch_.block, axis);
  }
  return found;
}

Finding* Report::add(Hazard kind, const ir::Op& op, Thread thread, ir::Location other) {
  Finding* finding = findings_.add(kind, op.location, other);
  if (finding) finding->participants.push_back(participant(block_, thread));
  return finding;
}

Finding* Report::add(Hazard kind, const Access& access, ir::Location other) {
  Finding* finding = add(kind, access.op, access.thread, other);
  if (finding && access.array) finding->element = access.array->elementAt(access.address, access.thread);
  return finding;
}

void Report::race(const Access& access, const Rival& rival, const ir::Op* blockFence) {
  Hazard kind = rival.block != block_                  ? Hazard::GridRace
                : access.array->space == Space::Shared ? Hazard::SharedRace
                                                       : Hazard::GlobalRace;
  Finding* finding = add(kind, access, rival.op->location);
  if (!finding) return;
  finding->participants.push_back(participant(rival.block, rival.thread));
  std::string other = kind == Hazard::GridRace ? describeThread(launch_, rival.block, rival.thread)
                                               : "thread " + describeIndex(rival.thread, launch_.block);
  Participles doing = participlesOf(*rival.op);
  ir::Diagnostic& diagnostic = finding->diagnostic;
  diagnostic.message =
      fmt::format("{} {} {} while {} may still be {} it", who(access.thread), analysis::verbOf(access.op),
                  access.array->describeElement(access.address, access.thread), other, doing.present);
  if (rival.op->location != access.op.location)
    diagnostic.notes.push_back({rival.op->location, fmt::format("{} here", doing.past)});
  diagnostic.help = remedyForRace(access, rival, kind);
  if (kind != Hazard::GridRace) return;
  auto isIndivisible = [](const ir::Op& op) { return op.isAtomic() || op.hasFlag(ir::flag::Volatile); };
  bool hasBlockScope = access.op.hasFlag(ir::flag::BlockScope) || rival.op->hasFlag(ir::flag::BlockScope);
  if (hasBlockScope && isIndivisible(access.op) && isIndivisible(*rival.op)) {
    diagnostic.help =
        "an atomic of block scope is atomic only within its block: give it the device's scope, as "
        "atomicAdd has and atomicAdd_block has not";
    return;
  }
  if (blockFence) diagnostic.notes.push_back({blockFence->location, "this fence orders only the threads of one block"});
  offerRepair(*finding, access, rival);
}

void Report::fault(Fault fault, const Access& access) {
  ir::Location other = fault == Fault::Freed ? *access.array->lifetime->freedAt : access.op.location;
  if (Finding* finding = add(hazardOf(fault), access, other))
    finding->diagnostic = describe(fault, access, who(access.thread), analysis::verbOf(access.op));
}

void Report::divergentBarrier(const ir::Op& barrier, Thread waiting, Thread absent, const ir::Op* instead) {
  Finding* finding = add(Hazard::DivergentBarrier, barrier, waiting, (instead ? *instead : barrier).location);
  if (!finding) return;
  finding->participants.push_back(participant(block_, absent));
  ir::Diagnostic& diagnostic = finding->diagnostic;
  diagnostic.message =
      fmt::format("{} waits at a barrier that thread {} goes past", who(waiting), describeIndex(absent, launch_.block));
  if (instead) diagnostic.notes.push_back({instead->location, "the next barrier that it reaches is here"});
  diagnostic.help = "move the barrier to where every thread of the block reaches it, or have the others return";
}

void Report::uninitializedRead(const Access& access, const ir::Op& user) {
  Finding* finding = add(Hazard::UninitializedRead, access, access.op.location);
  if (!finding) return;
  const Lifetime* allocation = access.array->lifetime;
  ir::Diagnostic& diagnostic = finding->diagnostic;
  diagnostic.message =
      fmt::format("{} {} {}, which {} has written", who(access.thread), analysis::verbOf(access.op),
                  access.array->describeElement(access.address, access.thread), allocation ? "nothing" : "no thread");
  noteUse(diagnostic, user);
  diagnostic.help = "shared memory does not start as zeros: write it, and then call __syncthreads()";
  if (allocation) explainUnwritten(diagnostic, *allocation);
}

void Report::inactiveLane(const ir::Op& shuffle, Thread reader, unsigned lane, const ir::Op& user) {
  Finding* finding = add(Hazard::InactiveLane, shuffle, reader, shuffle.location);
  if (!finding) return;
  finding->diagnostic.message =
      fmt::format("{} reads lane {} of its warp, which does not take part in this shuffle", who(reader), lane);
  noteUse(finding->diagnostic, user);
  finding->diagnostic.help = "let spare lanes take part with a neutral value, or discard what is read from them";
}

void Report::unnamedLane(const Arrival& arrival) {
  Finding* finding = add(Hazard::MaskMismatch, *arrival.op, arrival.thread, arrival.op->location);
  if (!finding) return;
  finding->diagnostic.message = fmt::format("{} is lane {} of its warp, which its mask {:#x} does not name",
                                            who(arrival.thread), laneOf(arrival.thread), arrival.mask);
  finding->diagnostic.help = "name the lane in the mask, or have it skip the collective";
}

void Report::strayLane(const Arrival& waiting, const Arrival& instead) {
  Finding* finding = add(Hazard::MaskMismatch, *waiting.op, waiting.thread, instead.op->location);
  if (!finding) return;
  finding->participants.push_back(participant(block_, instead.thread));
  std::string deed = !instead.op->hasFlag(ir::flag::Awaits) ? "goes to a barrier of the block instead"
                     : instead.mask != waiting.mask         ? fmt::format("uses the mask {:#x}", instead.mask)
                                                            : "runs another kind of collective instead";
  ir::Diagnostic& diagnostic = finding->diagnostic;
  diagnostic.message = fmt::format("{} waits with the mask {:#x} for thread {}, which {}", who(waiting.thread),
                                   waiting.mask, describeIndex(instead.thread, launch_.block), deed);
  if (instead.op->location != waiting.op->location) diagnostic.notes.push_back({instead.op->location, "it goes here"});
  diagnostic.help = "name just the lanes that run the collective, such as those of a __ballot_sync before the branch";
}

void Report::undefinedResult(const ir::Op& contract, Thread thread, const ir::Op& user) {
  Finding* finding = add(Hazard::UndefinedResult, contract, thread, contract.location);
  if (!finding) return;
  finding->diagnostic.message = fmt::format("{} gets an undefined value: {}", who(thread), contract.attributes.text);
  noteUse(finding->diagnostic, user);
  finding->diagnostic.help = "discard the value in this thread, or replace it with one that is defined";
}

void Report::notFinite(const ir::Op& op, Thread thread, std::span<const double> operands, double result,
                       const ir::Op& user) {
  if (findings_.has(Hazard::NotFinite)) return;
  ir::Diagnostic& diagnostic = add(Hazard::NotFinite, op, thread, op.location)->diagnostic;
  diagnostic.message = fmt::format("{} computes {}, which is {}", who(thread), describeOperation(op, operands),
                                   std::isnan(result) ? "a NaN" : "infinite");
  noteUse(diagnostic, user);
  diagnostic.help = "keep the operands away from there, as with a small epsilon or a clamp";
}

}  // namespace unweave::check
