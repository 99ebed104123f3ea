#include "passes/PassTable.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "autodiff/Autodiff.h"
#include "autodiff/Cotangents.h"
#include "autodiff/WidenShadows.h"
#include "autodiff/bits/AtomicUpdates.h"
#include "autodiff/bits/SwapLoops.h"
#include "autodiff/bits/Unpack.h"
#include "autodiff/checkpoint/BoundTapes.h"
#include "autodiff/checkpoint/SpillLocals.h"
#include "autodiff/kinks/Kinks.h"
#include "autodiff/raise/PromoteSlots.h"
#include "autodiff/raise/Raise.h"
#include "autodiff/schedule/MergeAdditions.h"
#include "autodiff/shift/CancelMaxima.h"
#include "autodiff/stencil/ScatterToGather.h"
#include "autodiff/tiles/GatherTiles.h"
#include "autodiff/tiles/JoinStores.h"
#include "autodiff/tiles/OwnTiles.h"
#include "cpu/plan/BoundsChecks.h"
#include "cpu/plan/LongSums.h"
#include "cpu/plan/Neighbours.h"
#include "cpu/plan/NonTemporal.h"
#include "cpu/plan/Prefetch.h"
#include "cpu/plan/SplitRows.h"
#include "cuda/lower/FailureReports.h"
#include "cuda/lower/LowerCollectives.h"
#include "cuda/lower/PrepareLaunches.h"
#include "cuda/lower/PrintForm.h"
#include "cuda/lower/ReduceAdditions.h"
#include "ir/Clone.h"
#include "ir/Pass.h"
#include "rewrite/simplify/DeadCode.h"
#include "rewrite/simplify/Simplify.h"
#include "transform/finish/LowerGroups.h"
#include "transform/finish/MergeShared.h"
#include "transform/finish/Narrow.h"
#include "transform/finish/Outline.h"
#include "transform/finish/Overwritten.h"
#include "transform/finish/PlaceOnHost.h"
#include "transform/grid/SplitGrid.h"
#include "transform/kernel/Accumulate.h"
#include "transform/kernel/DropBarriers.h"
#include "transform/kernel/DropSurrogates.h"
#include "transform/kernel/ExpandAtomics.h"
#include "transform/kernel/FlattenTiles.h"
#include "transform/kernel/GuardCollectives.h"
#include "transform/kernel/GuardZeroWinsChains.h"
#include "transform/kernel/PipelineLoops.h"
#include "transform/kernel/ReuseAcrossLoops.h"
#include "transform/kernel/SkipZeroAdjoints.h"
#include "transform/kernel/SpeculateZeroWins.h"
#include "transform/kernel/SplitGradients.h"
#include "transform/prepare/Aliasing.h"
#include "transform/prepare/Contract.h"
#include "transform/prepare/PromoteToDouble.h"
#include "transform/prepare/UniformBarriers.h"

namespace unweave::test {
namespace {

using namespace ir;
using FunctionPtr = std::unique_ptr<Function>;

/// The gangs of the cpu backend's passes, whatever this processor has.
constexpr unsigned kLanes = 16;
constexpr int64_t kMostBlocks = 1000;

/// The words after the name of a pass: `key`, or `key=a,b`. Asking for one uses it up.
class Options {
 public:
  Options(std::istream& words, const Function& function) : function_(function) {
    for (std::string word; words >> word;) {
      std::ranges::replace(word, '=', ',');
      std::istringstream items(word);
      std::string key;
      std::getline(items, key, ',');
      std::vector<std::string>& values = unread_[key];
      for (std::string value; std::getline(items, value, ',');) values.push_back(value);
    }
  }

  bool has(const std::string& key) { return unread_.erase(key) != 0; }

  std::vector<unsigned> numbers(const std::string& key) {
    std::vector<unsigned> found;
    for (const std::string& value : take(key)) found.push_back(std::stoul(value));
    return found;
  }

  /// Zero if it is not given.
  unsigned number(const std::string& key) {
    std::vector<unsigned> found = numbers(key);
    return found.empty() ? 0 : found.front();
  }

  std::array<unsigned, 3> block() {
    std::vector<unsigned> sizes = numbers("block");
    sizes.resize(3, 1);
    return {sizes[0], sizes[1], sizes[2]};
  }

  /// The indices of the parameters with the given names.
  std::vector<unsigned> parameters(const std::string& key) {
    Values all = function_.body().arguments();
    std::vector<unsigned> found;
    for (const std::string& name : take(key)) {
      auto named = std::ranges::find(all, name, &Value::name);
      if (named == all.end()) throw std::invalid_argument("there is no parameter %" + name);
      found.push_back((*named)->index());
    }
    return found;
  }

  void refuseUnread() const {
    if (!unread_.empty()) throw std::invalid_argument("the pass has no option '" + unread_.begin()->first + "'");
  }

 private:
  std::vector<std::string> take(const std::string& key) {
    auto node = unread_.extract(key);
    return node ? std::move(node.mapped()) : std::vector<std::string>{};
  }

  const Function& function_;
  std::map<std::string, std::vector<std::string>> unread_;
};

/// `same=x,y` gives those one array, `null=p` none, and `floats=p` says what an untyped one holds.
void specializeAliasing(FunctionPtr& entry, Options& options) {
  transform::Aliasing aliasing{std::vector<unsigned>(entry->numParameters())};
  std::iota(aliasing.bufferOf.begin(), aliasing.bufferOf.end(), 0);
  std::vector<unsigned> same = options.parameters("same");
  for (unsigned index : same) aliasing.bufferOf[index] = same.front();
  for (unsigned index : options.parameters("null")) aliasing.bufferOf[index] = transform::Aliasing::Null;
  for (unsigned index : options.parameters("floats")) aliasing.layouts[index] = Layout::of(Type::F32);
  transform::specializeOnAliasing(*entry, aliasing);
}

/// Gives the kernel of one launch, by default the first.
void outline(FunctionPtr& host, Options& options) {
  const Op& launch = *collect(host->body(), Opcode::Launch).at(options.number("launch"));
  host = transform::outline(launch, analysis::PointsTo(*host)).function;
}

void specializeKernel(FunctionPtr& kernel, Options& options) {
  transform::KernelVariant variant{options.block()};
  for (unsigned index : options.parameters("true")) variant.flags[index] = true;
  for (unsigned index : options.parameters("false")) variant.flags[index] = false;
  transform::specializeKernel(*kernel, variant);
}

autodiff::Request requestOf(Options& options) { return {options.parameters("inputs"), options.parameters("outputs")}; }

void differentiate(FunctionPtr& entry, Options& options) {
  autodiff::Request request = requestOf(options);
  entry =
      options.has("forward") ? autodiff::forwardMode(*entry, request) : autodiff::reverseMode(*entry, request).backward;
}

/// Gives the backward function of a reverse mode that keeps what it can, or with `forward` or `sizes` that function.
void keepResiduals(FunctionPtr& entry, Options& options) {
  autodiff::Request request = requestOf(options);
  request.keepsValues = true;
  autodiff::ReverseMode mode = autodiff::reverseMode(*entry, request, rewrite::simplify);
  FunctionPtr& chosen = options.has("forward") ? mode.forward : options.has("sizes") ? mode.sizes : mode.backward;
  if (chosen) entry = std::move(chosen);
}

/// Gives the launch that reverse mode differentiates last, as the function of its own that it is then.
void differentiateLaunch(FunctionPtr& entry, Options& options) {
  FunctionPtr last;
  autodiff::reverseMode(*entry, requestOf(options), [&](Function& launch) { last = clone(launch); });
  if (!last) throw std::invalid_argument("no launch was differentiated");
  entry = std::move(last);
}

void insertBoundsChecks(FunctionPtr& kernel, Options& options) {
  std::vector<bool> isChosen(collect(kernel->body(), &Op::isAccess).size());
  for (unsigned index : options.numbers("accesses")) isChosen.at(index) = true;
  cpu::insertBoundsChecks(*kernel, isChosen);
}

/// What the cpu backend knows of a kernel. A `ptr_add` of a variable i32 with the scale 1 counts as a narrowed address.
struct Gangs {
  explicit Gangs(const Function& kernel)
      : addressing(addressingOf(kernel)),
        patterns(kernel, kLanes, addressing, kMostBlocks),
        groups(cpu::groupAccesses(kernel, patterns)) {}

  static cpu::Addressing addressingOf(const Function& kernel) {
    cpu::Addressing addressing;
    for (const Op* step : collect(kernel.body(), Opcode::PtrAdd))
      if (step->attributes.scale == 1 && step->operand(1)->type() == Type::I32 && !step->operand(1)->isLiteral())
        addressing.narrow.insert(step);
    return addressing;
  }

  cpu::Addressing addressing;
  cpu::LanePatterns patterns;
  cpu::AccessGroups groups;
};

void narrowAddresses(FunctionPtr& kernel, Options& options) {
  cpu::narrowAddresses(*kernel, analysis::PointsTo(*kernel), kLanes, !options.has("huge-buffers"));
}

void anchorNeighbours(FunctionPtr& kernel, Options&) {
  Gangs gangs(*kernel);
  cpu::anchorNeighbours(*kernel, gangs.addressing, gangs.patterns);
}

void prefetch(FunctionPtr& kernel, Options&) {
  Gangs gangs(*kernel);
  cpu::planPrefetches(*kernel, kLanes, gangs.patterns, gangs.groups);
}

void lowerBoundsChecks(FunctionPtr& kernel, Options&) {
  Gangs gangs(*kernel);
  cpu::BoundsChecks checks(*kernel, analysis::PointsTo(*kernel), gangs.patterns, gangs.groups);
}

using Pass = std::function<void(FunctionPtr&, Options&)>;

template <class Result>
Pass plain(Result (*pass)(Function&)) {
  return [=](FunctionPtr& function, Options&) { pass(*function); };
}

Pass withSwitch(void (*pass)(Function&, bool), const char* key) {
  return [=](FunctionPtr& function, Options& options) { pass(*function, options.has(key)); };
}

Pass withParameters(void (*pass)(Function&, const std::vector<unsigned>&), const char* key) {
  return [=](FunctionPtr& function, Options& options) { pass(*function, options.parameters(key)); };
}

const std::map<std::string, Pass> kPasses = {
    {"dead-code", [](FunctionPtr& f, Options&) { rewrite::removeDeadCode(*f); }},
    {"simplify", plain(rewrite::simplify)},

    {"accumulate", plain(transform::lowerAccumulation)},
    {"contract", plain(transform::contractMultiplyAdds)},
    {"drop-barriers", plain(transform::dropNeedlessBarriers)},
    {"drop-surrogates", plain(transform::dropSurrogates)},
    {"expand-atomics", withSwitch(transform::expandAtomics, "adds-halves")},
    {"flatten-tiles", plain(transform::flattenTiles)},
    {"guard-collectives", plain(transform::guardCollectives)},
    {"guard-zero-wins", plain(transform::guardZeroWinsChains)},
    {"lower-groups", plain(transform::lowerGroups)},
    {"merge-shared", plain(transform::mergeSharedMemory)},
    {"narrow", plain(transform::narrowIndices)},
    {"outline", outline},
    {"pipeline-loops", plain(transform::pipelineLoops)},
    {"place-on-host", plain(transform::placeOnHost)},
    {"promote-to-double", [](FunctionPtr& f, Options&) { f = transform::promoteToDouble(*f).function; }},
    {"reuse-across-loops", plain(transform::reuseAcrossLoops)},
    {"skip-zero-adjoints", plain(transform::skipZeroAdjoints)},
    {"specialize-aliasing", specializeAliasing},
    {"specialize-kernel", specializeKernel},
    {"speculate-zero-wins", plain(transform::speculateZeroWins)},
    {"split-gradients", plain(transform::splitGradientAdditions)},
    {"split-grid", plain(transform::splitAtGridBarriers)},
    {"split-grid-for-check", plain(transform::splitOnlyAtGridBarriers)},
    {"test-overwritten", plain(transform::reduceToOverwriteTests)},
    {"uniform-barriers", plain(transform::makeBarriersUniform)},

    {"atomic-updates", withParameters(autodiff::rewriteAtomicUpdates, "inputs")},
    {"bound-tapes", [](FunctionPtr& f, Options& o) { autodiff::boundTapes(*f, o.number("checkpoints")); }},
    {"bypass-bits", plain(autodiff::bypassFloatBits)},
    {"cancel-maxima",
     [](FunctionPtr& f, Options& o) { autodiff::cancelMaxima(*f, o.parameters("outputs"), o.has("reverse")); }},
    {"differentiate", differentiate},
    {"differentiate-launch", differentiateLaunch},
    {"drop-cotangents", [](FunctionPtr& f, Options& o) { autodiff::dropCotangents(*f, o.parameters("outputs")); }},
    {"drop-input-cotangents",
     [](FunctionPtr& f, Options& o) {
       autodiff::dropCotangentsOfInputs(*f, o.parameters("buffers"), o.has("overwrites"));
     }},
    {"drop-provisional", plain(autodiff::dropProvisionalExtrema)},
    {"gather-tiles", [](FunctionPtr& f, Options& o) { autodiff::gatherTiles(*f, o.has("cpu")); }},
    {"join-stores", plain(autodiff::joinStores)},
    {"keep-residuals", keepResiduals},
    {"mark-kinks", plain(autodiff::markKinksSettled)},
    {"merge-additions", [](FunctionPtr& f, Options& o) { autodiff::mergeAdditions(*f, {}, o.has("gpu")); }},
    {"null-cotangents", withParameters(autodiff::allowNullCotangents, "outputs")},
    {"own-tiles", plain(autodiff::ownTiles)},
    {"promote-slots", plain(autodiff::promoteSharedSlots)},
    {"raise",
     [](FunctionPtr& f, Options& o) {
       autodiff::raiseSections(*f, {.inputs = o.parameters("inputs"), .isProvisional = o.has("provisional")});
     }},
    {"scatter-to-gather", plain(autodiff::scatterToGather)},
    {"settle-kinks", withSwitch(autodiff::settleKinks, "second-order")},
    {"spill-locals", plain(autodiff::spillLocalArrays)},
    {"stop-gradients", [](FunctionPtr& f, Options& o) { autodiff::stopUnwantedGradients(*f, requestOf(o)); }},
    {"swap-loops", plain(autodiff::recognizeSwapLoops)},
    {"unpack-floats", plain(autodiff::unpackFloats)},
    {"widen-shadows", plain(autodiff::widenShadows)},

    {"anchor-neighbours", anchorNeighbours},
    {"fold-loop-sums", plain(cpu::foldLoopSums)},
    {"insert-bounds-checks", insertBoundsChecks},
    {"lower-bounds-checks", lowerBoundsChecks},
    {"mark-non-temporal", withParameters(cpu::markNonTemporal, "buffers")},
    {"narrow-addresses", narrowAddresses},
    {"prefetch", prefetch},
    {"split-rows", [](FunctionPtr& f, Options&) { cpu::splitRows(*f, kLanes); }},

    {"drop-narrowing", plain(cuda::dropNeedlessNarrowing)},
    {"fix-block-shape", [](FunctionPtr& f, Options& o) { cuda::fixBlockShape(*f, o.block()); }},
    {"fold-launch-tests", withSwitch(cuda::foldLaunchTests, "takes-shape")},
    {"lower-collectives", plain(cuda::lowerCollectives)},
    {"merge-specializations", plain(cuda::mergeSpecializations)},
    {"pass-by-address", plain(cuda::passDerivativesByAddress)},
    {"print-form", plain(cuda::convertToPrintForm)},
    {"reduce-additions", plain(cuda::reduceAdditions)},
    {"report-failures", plain(cuda::reportFailures)},
    {"separate-shared", plain(cuda::separateSharedArrays)},
};

}  // namespace

std::vector<std::string> passNames() {
  std::vector<std::string> names;
  names.reserve(kPasses.size());
  for (const auto& [name, pass] : kPasses) names.push_back(name);
  return names;
}

void runCommand(const std::string& command, FunctionPtr& function) {
  std::istringstream words(command);
  std::string name;
  words >> name;
  if (!kPasses.contains(name)) throw std::invalid_argument("there is no pass '" + name + "'");
  Options options(words, *function);
  kPasses.at(name)(function, options);
  options.refuseUnread();
  pass::inspect(name, *function);
}

}  // namespace unweave::test
