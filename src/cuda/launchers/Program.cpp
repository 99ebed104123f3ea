#include "cuda/launchers/Program.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "analysis/block/SharedBytes.h"
#include "cuda/launchers/HostStatements.h"
#include "cuda/lower/PrepareLaunches.h"
#include "ir/Clone.h"
#include "ir/Text.h"

namespace unweave::cuda {

using namespace ir;

namespace {

/// What sets a kernel apart from the others that come from one launch of the source.
struct Purpose {
  std::string_view ending, comment;
  bool operator==(const Purpose&) const = default;
};

constexpr Purpose kGeneral{"_general",
                           "The same, for launches that fail the launcher's test of how threads share memory."};
constexpr Purpose kWide{"_wide", "The same, for launches whose indices may not fit 32 bits."};
constexpr Purpose kInterior{
    "_interior", "Each thread sums what its neighbours in the interior of the stencil add to its own element."};
constexpr Purpose kBorder{"_border",
                          "Runs the threads at the border of the stencil, and what is left for the others to do."};
constexpr Purpose kClear{"_clear", "Sets the gradients to zero, in the elements that the kernel reads."};

/// In the order of the endings of the kernel's name.
std::vector<Purpose> purposesOf(const Op& launch) {
  flag::Set flags = launch.attributes.flags;
  walk(launch.region(), [&](const Op& op) { flags |= op.attributes.flags; });
  std::vector<Purpose> purposes;
  if (flags & flag::Clears) purposes.push_back(kClear);
  if (flags & flag::Gathered) purposes.push_back(kInterior);
  if (flags & flag::AtBorder) purposes.push_back(kBorder);
  for (const Op* branch : failedTestsOf(launch)) {
    const Purpose& purpose = branch->hasFlag(flag::IndexWidth) ? kWide : kGeneral;
    if (std::ranges::count(purposes, purpose) == 0) purposes.push_back(purpose);
  }
  return purposes;
}

/// The launch of a kernel entry has no name.
bool isNamedAfterLauncher(const Op& launch) { return launch.attributes.text.empty(); }

KernelHead headOf(const Program::Site& site, const Launcher& launcher, const analysis::PointsTo& pointsTo) {
  std::string name = site.launch->attributes.text;
  for (const Purpose& purpose : purposesOf(*site.launch)) name += purpose.ending;
  KernelHead head{
      (isNamedAfterLauncher(*site.launch) ? launcher.name + name : name + launcher.kernelSuffix) + "_kernel",
      Target::Device, launcher.limits};
  if (const auto& block = site.kernel->blockShape) head.limits.mostThreads = (*block)[0] * (*block)[1] * (*block)[2];
  for (size_t i = 0; i < site.arguments.size(); ++i) {
    const Value* argument = site.arguments[i];
    if (argument->definedBy(Opcode::Specialize)) {
      head.templateParameter = i;
      site.kernel->parameter(i)->name = "kExclusive";
    }
    const Value* source = argument->type() == Type::Ptr ? pointsTo.of(argument).single() : argument;
    if (!source || source->definer()) continue;
    const Binding& binding = launcher.bindings[source->index()];
    head.declared[i] = binding.code.type;
    if (binding.isGlobal && source == argument) head.globals[i] = binding.code;
  }
  return head;
}

/// Names and the types that buffers are declared with make no difference to what a kernel does.
std::string identityOf(const Function& kernel, const KernelHead& head) {
  std::unique_ptr<Function> bare = clone(kernel);
  bare->name.clear();
  for (Value* parameter : bare->body().arguments()) {
    parameter->name.clear();
    bare->buffer(parameter->index()).layout = {};
  }
  walk(bare->body(), [](const Op& op) {
    for (Value* result : op.results()) result->name.clear();
    for (const auto& region : op.regions())
      for (Value* argument : region->arguments()) argument->name.clear();
  });
  std::string identity = fmt::format("{} {} {}", print(*bare, true), head.limits.mostThreads,
                                     head.templateParameter.value_or(kernel.numParameters()));
  for (const auto& [index, global] : head.globals) identity += fmt::format(" {}={}", index, global.text);
  return identity;
}

void writePurpose(const Op& launch, const KernelHead& head, Writer& out) {
  out.blankLine();
  std::vector<Purpose> purposes = purposesOf(launch);
  for (const Purpose& purpose : std::views::reverse(purposes)) out.comment(purpose.comment);
  if (head.templateParameter)
    out.comment(
        "kExclusive: the launcher has found that the threads keep to their own elements, and need no atomics there.");
}

const WrittenKernel& writeOnce(const Program::Site& site, KernelHead head, FileParts& file) {
  auto [entry, isNew] = file.written.try_emplace(identityOf(*site.kernel, head));
  if (!isNew) return entry->second;
  head.name = file.names.claim(head.name);
  writePurpose(*site.launch, head, file.kernels);
  int64_t staticBytes = analysis::sharedBytesApart(*site.kernel);
  return entry->second = {head.name, head.templateParameter,
                          writeKernel(*site.kernel, head, file.names, file.helpers, file.kernels), staticBytes};
}

void replaceRegionByArguments(const Program::Site& site, const WrittenKernel& kernel) {
  std::vector<Op*> ops = site.launch->region().ops();
  for (Op* op : std::views::reverse(ops)) op->erase();
  if (kernel.templateParameter) site.launch->addOperand(site.arguments[*kernel.templateParameter]);
  for (const auto& [index, type] : kernel.passed) site.launch->addOperand(site.arguments[index]);
}

}  // namespace

void writeProgram(Program& program, const Launcher& launcher, FileParts& file, Writer& out) {
  analysis::PointsTo pointsTo(*program.host);
  Calls calls;
  for (const Program::Site& site : program.sites)
    calls[site.launch] = &writeOnce(site, headOf(site, launcher, pointsTo), file);
  for (const Program::Site& site : program.sites) {
    replaceRegionByArguments(site, *calls[site.launch]);
    if (isNamedAfterLauncher(*site.launch)) site.launch->location = {};
  }
  writeHostCode(*program.host, calls, launcher, file.helpers, out);
}

}  // namespace unweave::cuda
