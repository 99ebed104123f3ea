#include "tools/Check.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "check/hazards/HostChecker.h"
#include "check/interpreter/Meetings.h"
#include "tools/PrivateCall.h"
#include "tools/ProgressBar.h"

namespace unweave::tools {

using namespace driver;

namespace {

/// An array like the argument whose floats all differ, because stores of one same value are no race.
Array seedFor(const Call& call, const Parameter& pointer) {
  Scratch seed = Scratch::zeroed(call.device(), call.arguments()[pointer.index].buffer);
  const ir::Layout& layout = call.specialization().prepared().buffer(call.bufferOf(pointer.index)).layout;
  std::minstd_rand random(pointer.index + 1);
  for (size_t element = 0; element + layout.size <= seed.buffer.bytes; element += layout.size) {
    for (const auto& [offset, type] : layout.fields) {
      if (!ir::isFloat(type)) continue;
      ir::Bits bits = ir::floatBits(std::uniform_real_distribution(0.5, 1.0)(random), type);
      std::memcpy(seed.buffer.data + element + offset, &bits, ir::byteSize(type));
    }
  }
  return seed.asArray(*call.array(pointer.index));
}

Shadows seedsFor(const Call& call, Seeds::Kind kind, const Selection& selection) {
  Seeds seeds(call, kind);
  for (const Parameter* parameter : selection)
    for (const Parameter* leaf : parameter->leaves())
      if (call.holdsFloats(*leaf) && !seeds.shadows().contains(call.bufferOf(leaf->index)))
        seeds.add(*leaf, leaf->isPointer() ? Value(seedFor(call, *leaf)) : Value(1.0));
  return seeds.shadows();
}

/// Stands in for a backend while the entry or one of its derivatives runs.
class Inspector final : public HostObserver {
 public:
  /// `derivative` is such as "forward-mode", and empty for the entry as it was written.
  Inspector(const CheckOptions& options, std::string derivative) : derivative_(std::move(derivative)) {
    inspection_.seeksNonFinite = options.nonFinite;
    if (options.showsProgress)
      inspection_.onProgress = [this](uint64_t done, uint64_t total) { bar_.show(task_, done, total); };
  }

  /// Has unwritten bytes count as a finding if they are left in this buffer.
  void watch(const runtime::Buffer& result) { inspection_.heap.watch(result); }

  /// A launch error is thrown only if nothing was found before it, since it may well be a consequence.
  std::vector<check::Finding> inspect(const std::function<void(const Launcher&)>& run) {
    Launcher launcher = [this](const LaunchSite& site, const runtime::LaunchRecord& record) { launch(site, record); };
    launcher.observer = this;
    try {
      run(launcher);
      host_.checkResults();
    } catch (const check::MeetingAcrossBranches&) {
      throw;
    } catch (const ir::Error& error) {
      if (error.kind() != ir::ErrorKind::Launch || findings().empty()) throw;
    }
    return findings();
  }

  void allocates(const ir::Op& op, const runtime::Buffer& buffer, std::shared_ptr<std::byte> memory) override {
    inspection_.heap.allocate(buffer, std::move(memory), op.hasFlag(ir::flag::Zeroed), op.location);
  }

  bool permits(const ir::Op& op, std::span<const runtime::Argument> operands) override {
    return host_.permits(op, operands);
  }

 private:
  struct Kernel {
    FunctionPtr finished;
    check::KernelChecker checker;
  };

  /// A derivative is checked as it would run, so that every addition is seen that was found to need no atomic.
  Kernel prepare(const LaunchSite& site, const runtime::LaunchRecord& record) const {
    FunctionPtr finished = derivative_.empty() ? nullptr : site.kernelFor(record, Backend::Interpreter);
    check::KernelChecker checker(finished ? *finished : site.outlined());
    return {std::move(finished), std::move(checker)};
  }

  void launch(const LaunchSite& site, const runtime::LaunchRecord& record) {
    task_ = derivative_.empty() ? site.name() : site.name() + ", " + derivative_;
    const Kernel& kernel = kernels_.get({&site, site.variantFor(record)}, [&] { return prepare(site, record); });
    kernel.checker.check(record, inspection_);
  }

  std::vector<check::Finding> findings() const {
    std::vector<check::Finding> found = inspection_.findings.all();
    if (derivative_.empty()) return found;
    // The kernel discards what it reads from absent lanes, so its derivative multiplies that by zero. And lanes that
    // have returned come to the derivative's barriers.
    std::erase_if(found, [](const check::Finding& finding) {
      return finding.kind == check::Hazard::InactiveLane || finding.kind == check::Hazard::MaskMismatch;
    });
    for (check::Finding& finding : found)
      finding.diagnostic.notes.push_back({{}, "this happens in the " + derivative_ + " derivative"});
    return found;
  }

  std::string derivative_;
  check::Inspection inspection_;
  check::HostChecker host_{inspection_};
  Cache<std::pair<const LaunchSite*, transform::KernelVariant>, Kernel> kernels_;
  ProgressBar bar_;
  std::string task_;
};

std::vector<check::Finding> checkAsWritten(const Call& call, const CheckOptions& options) {
  HostProgram program(finishForChecking(call.entry().lowered(), call.aliasing()));
  PrivateCall copied(call);
  Inspector inspector(options, "");
  for (const auto& [index, copy] : copied.copies) inspector.watch(copy.buffer);
  return inspector.inspect(
      [&](const Launcher& launcher) { program.run(copied.call.arguments(), call.device(), launcher); });
}

std::vector<check::Finding> checkDerivatives(const Call& call, const Selection& inputs, const CheckOptions& options) {
  std::vector<check::Finding> found = Inspector(options, "reverse-mode").inspect([&](const Launcher& launcher) {
    PrivateCall copied(call);
    ForwardRun(copied.call, {indicesOf(call, inputs)}, launcher)
        .pullback(seedsFor(call, Seeds::Cotangents, selectOutputs(call)), call.device(), launcher);
  });
  auto runForward = [&](const Launcher& launcher) {
    jvp(PrivateCall(call).call, seedsFor(call, Seeds::Tangents, inputs), launcher);
  };
  for (check::Finding& finding : Inspector(options, "forward-mode").inspect(runForward)) {
    auto repeats = [&](const check::Finding& other) {
      return other.kind == finding.kind && (other.lines == finding.lines || other.kind == check::Hazard::NotFinite);
    };
    if (std::ranges::none_of(found, repeats)) found.push_back(std::move(finding));
  }
  return found;
}

Finding publish(const check::Finding& found, const SourceText& source) {
  Finding finding{.kind = std::string(nameOf(found.kind)),
                  .file = std::string(found.diagnostic.location.file),
                  .lines = found.lines,
                  .message = found.diagnostic.message,
                  .diagnostic = source.quote(found.diagnostic),
                  .gridBarriers = found.gridBarriers};
  if (found.element) {
    finding.buffer = found.element->array;
    finding.index = found.element->index;
  }
  for (const auto& [block, thread] : found.participants) {
    finding.blocks.push_back(block);
    finding.threads.push_back(thread);
  }
  return finding;
}

}  // namespace

std::vector<Finding> findHazards(const Call& call, const SourceText& source, const CheckOptions& options) {
  requireHostArrays(call, "check");
  Selection inputs = options.wrt ? selectInputs(call, options.wrt) : Selection();
  std::vector<check::Finding> found = checkAsWritten(call, options);
  if (options.wrt && found.empty()) found = checkDerivatives(call, inputs, options);

  std::vector<Finding> findings;
  findings.reserve(found.size());
  for (const check::Finding& finding : found) findings.push_back(publish(finding, source));
  return findings;
}

}  // namespace unweave::tools
