#include "cuda/launchers/HostStatements.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/memory/Distinct.h"
#include "cuda/lower/PrintForm.h"
#include "cuda/print/Statements.h"
#include "ir/Pass.h"

namespace unweave::cuda {

using namespace ir;

namespace {

constexpr int64_t kSharedBytesWithoutAsking = 48 * 1024;

/// Those that programs usually ask for.
constexpr std::pair<int64_t, std::string_view> kAttributes[] = {
    {1, "MaxThreadsPerBlock"},
    {5, "MaxGridDimX"},
    {8, "MaxSharedMemoryPerBlock"},
    {10, "WarpSize"},
    {16, "MultiProcessorCount"},
    {39, "MaxThreadsPerMultiProcessor"},
    {75, "ComputeCapabilityMajor"},
    {76, "ComputeCapabilityMinor"},
    {81, "MaxSharedMemoryPerMultiprocessor"},
    {95, "CooperativeLaunch"},
    {106, "MaxBlocksPerMultiprocessor"},
};

bool readsBack(const Op& op) {
  return op.hasFlag(flag::OnHost) ? op.is(Opcode::Copy) : op.is(Opcode::Load) && !analysis::launchAround(op);
}

/// No pointer leads both to the host's memory and to the device's.
bool isOnHost(const analysis::PointsToSet& address) {
  const Op* allocation = address.targets.empty() ? nullptr : address.targets[0].object->definedBy(Opcode::Alloc);
  return allocation && allocation->hasFlag(flag::OnHost);
}

CExpression declareAttribute(int64_t number, Names& names, Helpers& helpers, Writer& out) {
  const auto* known = std::ranges::find(kAttributes, number, [](const auto& entry) { return entry.first; });
  bool isKnown = known != std::end(kAttributes);
  std::string name = names.claim(isKnown ? fmt::format("device{}", known->second) : "attribute");
  out.line("int " + name + ";");
  out.line(checked(
      fmt::format("{}(&{}, {})", helpers.use("query_device"), name,
                  isKnown ? fmt::format("cudaDevAttr{}", known->second) : fmt::format("cudaDeviceAttr({})", number))));
  return {name, {Type::I32}};
}

/// Makes parameters of the sizes of buffers and the attributes of the device, which stay the same for a whole call.
void bindQueries(Function& host, Launcher& launcher, Helpers& helpers, Writer& out) {
  auto parameterFor = [&](const CExpression& code) {
    launcher.bindings.push_back({code});
    return host.addParameter(code.type.type, "");
  };
  for (Op* extent : collect(host.body(), Opcode::Extent)) {
    const Value* buffer = extent->operand(0);
    if (buffer->definer() || launcher.bindings[buffer->index()].bytes.empty())
      internalError("the size of '" + buffer->name + "' is not known");
    extent->replaceWith(
        {parameterFor(lookalike({launcher.bindings[buffer->index()].bytes, {Type::I64, true}, Precedence::Product}))});
  }
  std::map<int64_t, Value*> attributes;
  for (Op* query : collect(host.body(), Opcode::DeviceAttribute)) {
    Value*& answer = attributes[query->attributes.code];
    if (!answer) answer = parameterFor(declareAttribute(query->attributes.code, launcher.names, helpers, out));
    query->replaceWith({answer});
  }
}

/// An allocation holds what the first kernel to be given it takes it to hold.
Typing::Declared declaredTypes(const Function& host, const Calls& calls, const Launcher& launcher) {
  analysis::PointsTo pointsTo(host);
  Typing::Declared declared;
  for (const Value* parameter : host.body().arguments())
    if (const CType& type = launcher.bindings[parameter->index()].code.type; type.type == Type::Ptr)
      declared.emplace(parameter, type);
  for (const Op* launch : collect(host.body(), Opcode::Launch)) {
    const WrittenKernel& kernel = *calls.at(launch);
    size_t next = launch->operands().size() - kernel.passed.size();
    for (const auto& [index, type] : kernel.passed)
      for (const analysis::Target& target : pointsTo.of(launch->operand(next++)).targets)
        if (type.pointee->size != 0) declared.emplace(target.object, CType::pointer(type.pointee));
  }
  return declared;
}

class HostWriter {
 public:
  HostWriter(const Function& host, const Calls& calls, Launcher& launcher, Helpers& helpers, Writer& out)
      : host_(host),
        calls_(calls),
        launcher_(launcher),
        names_(launcher.names),
        out_(out),
        expressions_(host, Target::Host, helpers, declaredTypes(host, calls, launcher)),
        statements_(expressions_, out, names_, [this](const Op& op) { return writeSpecial(op); }) {}

  void write() {
    for (const Value* parameter : host_.body().arguments()) {
      const Binding& binding = launcher_.bindings[parameter->index()];
      bool isAddressed = binding.isGlobal && !parameter->isUnused();
      expressions_.bind(parameter, isAddressed ? addressOnHost(binding.code, names_, out_) : binding.code);
    }
    auto needsScratch = [](const Op& op) { return op.is(Opcode::Alloc) || op.is(Opcode::Free); };
    if (launcher_.scratch.empty() && !collect(host_.body(), needsScratch).empty())
      launcher_.scratch = declareScratch(launcher_.stream, names_, expressions_.helpers(), out_);
    statements_.writeBody(host_);
  }

 private:
  std::string text(const Op& op, size_t operand) { return expressions_.of(op.operand(operand)).bare().text; }
  std::string target(const Op& op) { return assignable(expressions_.of(op.operand(0)), CType::of(Type::Ptr)).text; }
  std::string helper(std::string_view name) const { return expressions_.helpers().use(name); }

  /// Calls a helper whose last parameter is the stream.
  void queue(const Op& op, std::string_view name, const std::vector<std::string>& arguments) {
    out_.line(checked(fmt::format("{}({}, {})", helper(name), joined(arguments), launcher_.stream)), op.location);
  }

  bool writeSpecial(const Op& op) {
    if (op.hasFlag(flag::OnHost) && (op.is(Opcode::Load) || op.is(Opcode::Store))) return false;
    switch (op.opcode()) {
      case Opcode::Launch: writeLaunch(op); break;
      case Opcode::Alloc: writeAllocation(op); break;
      case Opcode::Free: out_.line(fmt::format("{}.release({});", launcher_.scratch, text(op, 0)), op.location); break;
      case Opcode::Copy: writeCopy(op); break;
      case Opcode::Fill: writeFill(op, target(op), text(op, 1), text(op, 2)); break;
      case Opcode::Load: writeLoad(op); break;
      case Opcode::Store: writeStore(op); break;
      case Opcode::FreeMemory:
        out_.line(checked(fmt::format("{}(&{})", helper("query_free_memory"), statements_.variableFor(op).text)));
        break;
      case Opcode::Print: writePrint(op); break;
      case Opcode::Fail: writeFailure(op); break;
      default: return false;
    }
    return true;
  }

  void writeAllocation(const Op& op) {
    const std::string& wish = op.result()->name;
    auto isNamesake = [&](const Value* parameter) { return parameter->name == wish; };
    std::string bytes = text(op, 0),
                name = names_.claim(wish.empty()                                                ? "buffer"
                                    : std::ranges::any_of(host_.body().arguments(), isNamesake) ? wish + "_scratch"
                                                                                                : wish);
    CType type = expressions_.typing().ofPointer(op.result(), nullptr);
    out_.line(fmt::format("{} {};", type.spelling(), name), op.location);
    out_.line(checked(fmt::format("{}.allocate{}(&{}, {})", launcher_.scratch,
                                  op.hasFlag(flag::OnHost) ? "_on_host" : "", name, bytes)));
    if (op.hasFlag(flag::Zeroed)) writeFill(op, name, "0", bytes);
    expressions_.bind(op.result(), {name, type});
  }

  void writeCopy(const Op& op) {
    const analysis::PointsToSet &to = expressions_.pointsTo().of(op.operand(0)),
                                &from = expressions_.pointsTo().of(op.operand(1));
    std::vector<std::string> arguments = {target(op), text(op, 1), text(op, 2)};
    if (isOnHost(to) && isOnHost(from)) return out_.line(fmt::format("memmove({});", joined(arguments)), op.location);
    queue(op,
          isOnHost(to)               ? "read_back"
          : isOnHost(from)           ? "upload_async"
          : mayShareObject(to, from) ? "move_async"
                                     : "copy_async",
          arguments);
  }

  void writeFill(const Op& op, const std::string& to, const std::string& value, const std::string& bytes) {
    if (!op.hasFlag(flag::OnHost)) return queue(op, "fill_async", {to, value, bytes});
    out_.line(fmt::format("memset({}, {}, {});", to, value, bytes), op.location);
  }

  void writeLoad(const Op& op) {
    std::string address = text(op, 0), name = statements_.variableFor(op).text;
    queue(op, "read_back", {"&" + name, address, "sizeof " + name});
  }

  void writeStore(const Op& op) {
    CType type = CType::of(op.operand(1)->type());
    out_.line(fmt::format("{}<{}><<<1, 1, 0, {}>>>({}, {});", helper("store_one"), type.spelling(), launcher_.stream,
                          assignable(expressions_.of(op.operand(0)), CType::pointer(Element::of(type))).text,
                          assignable(expressions_.of(op.operand(1)), type).text),
              op.location);
    out_.line(checked("cudaGetLastError()"));
  }

  void writePrint(const Op& op) {
    std::string call = expressions_.compute(op).text;
    out_.line((op.hasFlag(flag::ToStderr) ? "fprintf(stderr, " + call.substr(call.find('(') + 1) : call) + ";",
              op.location);
  }

  void writeFailure(const Op& op) {
    out_.comment(op.attributes.text);
    // nvcc warns of a statement that it can see is never reached.
    bool isLast = op.parentOp() && op.next() == &op.parent().yield() && op.next()->operands().empty();
    out_.line(isLast ? "return cudaErrorInvalidValue;" : checked("cudaErrorInvalidValue"), op.location);
  }

  /// The launcher's own dim3, if the three operands are its members.
  std::optional<std::string> givenDim3(const Op& launch, unsigned first) {
    std::string x = text(launch, first), whole = x.substr(0, x.size() - std::min<size_t>(x.size(), 2));
    const Value* size = launch.operand(first);
    bool isGiven = size->isArgument() && size->name == (first == launch_operand::Grid ? "grid.x" : "block.x") &&
                   text(launch, first + 1) == whole + ".y" && text(launch, first + 2) == whole + ".z";
    return isGiven ? std::optional(whole) : std::nullopt;
  }

  std::string extents(const Op& launch, unsigned first, std::string_view type) {
    if (auto given = givenDim3(launch, first)) return *given;
    std::vector<std::string> sizes = {text(launch, first), text(launch, first + 1), text(launch, first + 2)};
    while (sizes.size() > 1 && sizes.back() == "1") sizes.pop_back();
    return sizes.size() == 1 ? sizes[0] : fmt::format("{}({})", type, joined(sizes));
  }

  void writeLaunch(const Op& op) {
    const WrittenKernel& written = *calls_.at(&op);
    size_t next = launch_operand::Count;
    std::string kernel = written.name;
    if (written.templateParameter) {
      kernel = names_.claim("kernel");
      out_.line(fmt::format("auto* {0} = {1} ? {2}<true> : {2}<false>;", kernel,
                            expressions_.of(op.operand(next++)).within(Precedence::Or), written.name));
    }
    std::vector<std::string> arguments;
    arguments.reserve(written.passed.size());
    for (const auto& [index, type] : written.passed)
      arguments.push_back(assignable(expressions_.of(op.operand(next++)), type).text);
    askForSharedMemory(op, kernel, kSharedBytesWithoutAsking - written.staticSharedBytes);
    if (givenDim3(op, launch_operand::Grid)) return writeGivenLaunch(op, kernel, arguments);
    std::string type = helper("Extents");
    arguments.insert(arguments.begin(),
                     {kernel, extents(op, launch_operand::Grid, type), extents(op, launch_operand::Block, type),
                      text(op, launch_operand::SharedBytes), launcher_.stream});
    out_.line(checked(fmt::format("{}({})", helper("launch"), joined(arguments))), op.location);
  }

  /// A kernel must opt in to more dynamic shared memory than its static arrays leave `room` for.
  void askForSharedMemory(const Op& launch, const std::string& kernel, int64_t room) {
    const Value* bytes = launch.operand(launch_operand::SharedBytes);
    if (bytes->isConstant() && bytes->asInteger() <= std::max<int64_t>(room, 0)) return;
    if (!bytes->isConstant())
      out_.open(fmt::format("if ({} > {})", expressions_.of(bytes).within(Precedence::Sum), room));
    out_.line(checked(fmt::format("cudaFuncSetAttribute({}, cudaFuncAttributeMaxDynamicSharedMemorySize, {})", kernel,
                                  text(launch, launch_operand::SharedBytes))));
    if (!bytes->isConstant()) out_.close();
  }

  /// A shape that the caller gave needs no check of ours.
  void writeGivenLaunch(const Op& op, const std::string& kernel, const std::vector<std::string>& arguments) {
    std::string shared = text(op, launch_operand::SharedBytes);
    out_.line(fmt::format("{}<<<{}, {}, {}, {}>>>({});", kernel, extents(op, launch_operand::Grid, "dim3"),
                          extents(op, launch_operand::Block, "dim3"), shared, launcher_.stream, joined(arguments)));
    out_.line(checked("cudaGetLastError()"));
  }

  const Function& host_;
  const Calls& calls_;
  Launcher& launcher_;
  Names& names_;
  Writer& out_;
  Expressions expressions_;
  Statements statements_;
};

}  // namespace

void writeHostCode(Function& host, const Calls& calls, Launcher launcher, Helpers& helpers, Writer& out) {
  bindQueries(host, launcher, helpers, out);
  pass::run("print-form", convertToPrintForm, host);
  HostWriter(host, calls, launcher, helpers, out).write();
}

bool waitsForStream(const Function& host) { return !collect(host.body(), readsBack).empty(); }

CExpression lookalike(const CExpression& code) {
  CExpression exact = prefixed("(" + code.type.spelling() + ")", code, code.type);
  exact.narrow = std::make_shared<CExpression>(code);
  return exact;
}

std::string checked(const std::string& call) { return fmt::format("if (cudaError_t error = {}) return error;", call); }

CExpression addressOnHost(const CExpression& global, Names& names, Writer& out) {
  std::string symbol = global.text.substr(global.text.starts_with('&')), name = names.claim(symbol + "_address");
  out.line("void* " + name + ";");
  out.line(checked(fmt::format("cudaGetSymbolAddress(&{}, {})", name, symbol)));
  return {name, CType::of(Type::Ptr)};
}

std::string declareScratch(const std::string& stream, Names& names, Helpers& helpers, Writer& out) {
  std::string name = names.claim("scratch");
  out.line(fmt::format("{} {}({});", helpers.use("Scratch"), name, stream));
  return name;
}

}  // namespace unweave::cuda
