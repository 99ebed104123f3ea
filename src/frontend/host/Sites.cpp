#include "frontend/host/Sites.h"

#include <fmt/core.h>

#include <numeric>

#include "analysis/memory/PointsTo.h"
#include "frontend/SourceLimits.h"
#include "ir/Clone.h"
#include "ir/Expr.h"

namespace unweave::frontend {
namespace {

using namespace ir;

constexpr int MaxSharedMemoryPerBlockOptin = 97;  // a cudaDeviceAttr

void failIf(const Builder& builder, Value* condition, const std::string& cause) {
  builder.ifThen(condition, [&](const Builder& then) { then.create(Opcode::Fail, {}, {}, {.text = cause}); });
}

void checkLimits(const Entry& kernel, const Values& shape, const Builder& builder) {
  auto operand = [&](unsigned index) { return Expr(builder, shape[index]); };
  std::string refusal = fmt::format("cannot launch '{}': ", kernel.function->name);
  if (unsigned most = kernel.limits.mostThreads) {
    constexpr unsigned Block = launch_operand::Block;
    failIf(builder, operand(Block) * operand(Block + 1) * operand(Block + 2) > most,
           refusal + fmt::format("the block has more than the {} threads of its __launch_bounds__", most));
  }
  int64_t fixed = staticSharedBytes(kernel), room = static_cast<int64_t>(limit::SharedBytes) - fixed;
  Expr dynamic = operand(launch_operand::SharedBytes);
  if (dynamic.value()->isConstant() && dynamic.value()->asInteger() >= 0 && dynamic.value()->asInteger() <= room)
    return;
  // A GPU may have more. Its backend refuses what a smaller one lacks.
  Value* ofDevice =
      builder.create(Opcode::DeviceAttribute, {}, {Type::I32}, {.code = MaxSharedMemoryPerBlockOptin}).result();
  Expr roomOnDevice = Expr(builder, builder.resize(ofDevice, Type::I64, true)) - static_cast<double>(fixed);
  failIf(builder, (dynamic < 0) | ((dynamic > room) & (dynamic > roomOnDevice)),
         refusal + fmt::format("its dynamic shared memory is negative or too large: it has {} static bytes, and the "
                               "limit is {} in all, or a GPU's own if that is more",
                               fixed, limit::SharedBytes));
}

}  // namespace

int64_t staticSharedBytes(const Entry& kernel) {
  int64_t bytes = 0;
  for (const Op* shared : collect(kernel.function->body(), Opcode::Shared))
    if (shared->operand(0)->isConstant()) bytes += shared->operand(0)->asInteger();
  return bytes;
}

void LaunchSites::add(const Entry& kernel, const Values& arguments, const Builder& builder) {
  const Function& function = *kernel.function;
  walk(function.body(), [&](const Op&) { ++operations_; });
  if (operations_ > limit::Operations) {
    refuse(builder.location,
           fmt::format("with '{}' inlined, the entry has more than {} operations", function.name, limit::Operations),
           "each launch site has its own copy of its kernel, so launch from a loop rather than from many places");
  }
  checkLimits(kernel, arguments, builder);
  Cloner cloner(builder.function());
  for (const Value* parameter : function.body().arguments()) {
    Value* argument = arguments[parameter->index()];
    cloner.map(parameter, argument);
    if (parameter->isUnused() || argument->isLiteral() || parameter->index() < launch_operand::Count) continue;
    if (argument->name.empty()) argument->name = parameter->name;
    if (uint64_t size = function.buffer(parameter->index()).layout.size; size > 1)
      pointers_.emplace_back(argument, size);
  }
  for (const Op* op : function.body().ops()) {
    Op& copy = cloner.clone(*op, builder);
    copy.location = builder.location;
    if (copy.is(Opcode::Launch)) copy.attributes.text = function.name;
  }
}

void LaunchSites::inferStrides(Function& host) const {
  analysis::PointsTo pointsTo(host);
  std::map<Op*, int64_t> declared, accessed;
  auto note = [&](std::map<Op*, int64_t>& sizes, const Value* pointer, int64_t size) {
    for (const analysis::Target& target : pointsTo.of(pointer).targets)
      if (Op* allocation = target.object->definedBy(Opcode::Alloc))
        sizes[allocation] = std::gcd(sizes[allocation], size);
  };
  for (auto [pointer, size] : pointers_) note(declared, pointer, size);
  walk(host.body(), [&](const Op& op) {
    if (op.isAccess()) note(accessed, op.operand(0), byteSize(accessedType(op)));
  });
  declared.merge(accessed);
  for (auto [allocation, size] : declared)
    if (allocation->attributes.stride == 0) allocation->attributes.stride = size;
}

}  // namespace unweave::frontend
