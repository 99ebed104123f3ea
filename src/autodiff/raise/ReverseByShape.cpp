#include "autodiff/raise/ReverseByShape.h"

#include <algorithm>

#include "autodiff/DerivativeFunction.h"
#include "ir/Clone.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// Null unless the function does nothing else.
Op* choiceOfVersion(const Function& function) {
  std::vector<Op*> actions = function.body().ops();
  std::erase_if(actions, [](const Op* op) { return op->isPure(); });
  return actions.size() == 1 && actions[0]->hasFlag(flag::Versions) ? actions[0] : nullptr;
}

std::unique_ptr<Function> versionOf(const Function& entry, unsigned side) {
  std::unique_ptr<Function> version = clone(entry);
  Op& choice = *choiceOfVersion(*version);
  for (Op* op : choice.region(side).ops()) op->moveBefore(choice);
  choice.erase();
  return version;
}

/// Whether a caller could take either for the other.
bool areAlike(const ReverseMode& a, const ReverseMode& b) {
  auto roles = [](const Function& function) {
    std::vector<Role> all;
    for (const Value* parameter : function.body().arguments()) all.push_back(function.role(parameter->index()));
    return all;
  };
  return !a.recording && !b.recording && a.toClear == b.toClear && a.readBack == b.readBack &&
         roles(*a.backward) == roles(*b.backward);
}

Cloner clonerInto(Function& target, const Function& source) {
  Cloner cloner(target);
  for (const Value* parameter : source.body().arguments()) cloner.map(parameter, target.parameter(parameter->index()));
  return cloner;
}

}  // namespace

ReverseMode reverseByShape(const Function& entry, const Request& request, const LaunchPass& finishLaunch) {
  const Op* choice = choiceOfVersion(entry);
  std::unique_ptr<Function> forAnyShape = choice ? versionOf(entry, 1) : nullptr;
  if (!forAnyShape || !onlyLaunch(*forAnyShape)) return reverseMode(entry, request, finishLaunch);
  ReverseMode usual = reverseMode(*versionOf(entry, 0), request, finishLaunch);
  ReverseMode mode = reverseMode(*forAnyShape, request, finishLaunch);
  if (!areAlike(usual, mode))
    return request.sparesExtents ? std::move(mode) : reverseMode(entry, request, finishLaunch);

  Function& backward = *mode.backward;
  std::vector<Op*> general = backward.body().ops();
  Builder start = Builder::atStart(backward.body()).at(choice->location);
  Cloner test = clonerInto(backward, entry);
  for (const Op* op = &entry.body().front(); op != choice; op = op->next()) test.clone(*op, start);
  Op& both = start.createIf(test[choice->operand(0)]);
  both.attributes.flags = flag::Versions;
  clonerInto(backward, *usual.backward).inlineRegion(usual.backward->body(), Builder::atEnd(both.region(0)));
  for (Op* op : general) op->moveBefore(both.region(1).yield());
  return mode;
}

}  // namespace unweave::autodiff
