#include "driver/compile/LaunchFaults.h"

#include "analysis/launch/Overruns.h"
#include "analysis/launch/Races.h"

namespace unweave::driver {

bool LaunchFaults::refuseOverrun(const runtime::LaunchRecord& launch) const {
  return overruns_.get(slice_, launch, [&] {
    analysis::Evaluator evaluator(slice_, launch);
    analysis::Overruns overruns = findOverruns(evaluator, suspects_);
    if (overruns.certain) throw ir::Error(ir::ErrorKind::Launch, *overruns.certain);
    suspects_ = std::move(overruns.areSuspect);
    return std::ranges::count(suspects_, true) == 0;
  });
}

void LaunchFaults::refuseRace(const runtime::LaunchRecord& launch) const {
  races_.get(slice_, launch, [&] {
    analysis::Evaluator evaluator(slice_, launch);
    if (auto race = findRace(evaluator)) throw ir::Error(ir::ErrorKind::Launch, *race);
    return true;
  });
}

}  // namespace unweave::driver
