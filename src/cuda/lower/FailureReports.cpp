#include "cuda/lower/FailureReports.h"

#include <fmt/core.h>

#include "ir/Builder.h"

namespace unweave::cuda {

using namespace ir;

std::vector<Diagnostic> reportFailures(Function& kernel) {
  std::vector<Op*> failures = collect(kernel.body(), Opcode::Fail);
  if (failures.empty()) return {};
  Value* report = kernel.addParameter(Type::Ptr, "failure", {.layout = Layout::of(Type::I32), .noAlias = true});
  std::vector<Diagnostic> sites;
  for (Op* failure : failures) {
    sites.push_back({failure->location, failure->attributes.text});
    Builder at(*failure);
    Value* none = at.zero(Type::I32);
    Value* earlier = at.emit(Opcode::AtomicCas, {report, none, at.integer(Type::I32, std::ssize(sites))});
    at.ifThen(at.emit(Opcode::Eq, {earlier, none}), [&](const Builder& first) {
      int64_t word = 0;
      for (Opcode coordinate : {Opcode::BlockIdx, Opcode::ThreadIdx})
        for (unsigned axis = 0; axis < 3; ++axis)
          first.store(first.ptrAdd(report, first.integer(Type::I32, ++word), sizeof(uint32_t)),
                      first.coordinate(coordinate, axis));
    });
  }
  return sites;
}

void throwIfFailed(const FailureReport& report, const std::vector<Diagnostic>& sites) {
  if (report.site == 0) return;
  Diagnostic diagnostic = sites.at(report.site - 1);
  const auto &block = report.block, &thread = report.thread;
  diagnostic.message += fmt::format(", in thread ({},{},{}) of block ({},{},{})", thread[0], thread[1], thread[2],
                                    block[0], block[1], block[2]);
  throw Error(ErrorKind::Launch, diagnostic);
}

}  // namespace unweave::cuda
