#include "cuda/launchers/Convention.h"

#include <fmt/core.h>

#include <algorithm>

#include "cuda/launchers/HostStatements.h"
#include "ir/Limits.h"

namespace unweave::cuda {

using ir::Type;

Convention::Convention(const Subject& subject, Derivatives kind, const Indices& counted, Names& fileNames,
                       Writer& types)
    : subject_(subject), kind_(kind), bindings_(subject.isKernel ? ir::launch_operand::Count : 0) {
  Declarations declarations(fileNames, types);
  for (const ir::SourceType& type : subject.parameters) sources_.emplace_back(declarations.elementOf(type), "");
  std::vector<CExpression> globals = declarations.defineGlobals(subject.globals);

  // The source's names come first, so that it is ours that give way.
  names_ = fileNames;
  addSourceParameters(declarations);
  for (size_t i = 0; i < globals.size(); ++i)
    bindings_.push_back({globals[i], std::to_string(subject.globals[i].initial.size()), true});
  if (subject.isKernel) addLaunchShape();
  stream_ = names_.claim("stream");

  for (unsigned index : counted) {
    Binding& buffer = bindings_[index];
    if (buffer.isGlobal) continue;
    const std::string& count = counts_.emplace_back(names_.claim(buffer.code.text + "_count"), index).first;
    const Element& element = *buffer.code.type.pointee;
    buffer.bytes = element.size == 0 ? count : fmt::format("{} * sizeof({})", count, element.name);
  }
  for (const auto& [index, leaf] : leaves_)
    if (subject.inputs.contains(index) || subject.outputs.contains(index)) addDerivative(index);
}

void Convention::addSourceParameters(Declarations& declarations) {
  for (size_t i = 0; i < sources_.size(); ++i) {
    const ir::SourceType& type = subject_.parameters[i];
    auto& [element, name] = sources_[i];
    name = names_.claim(type.name);
    bool isRecord = type.kind == ir::SourceType::Kind::Struct || type.kind == ir::SourceType::Kind::Opaque;
    for (const Element::Field& field :
         isRecord ? element->fields : std::vector<Element::Field>{{0, declarations.scalarOf(type)}}) {
      leaves_[bindings_.size()] = {i, field.path};
      bool isLookalike = field.type.type == Type::I64 && !isRecord && element->fields.empty();
      bindings_.push_back({isLookalike ? lookalike({name, field.type}) : CExpression{name + field.path, field.type}});
    }
    if (type.kind == ir::SourceType::Kind::Pointer) element = Element::of(declarations.scalarOf(type));
  }
}

void Convention::addLaunchShape() {
  grid_ = names_.claim("grid");
  block_ = names_.claim("block");
  sharedBytes_ = names_.claim("shared_bytes");
  for (unsigned i = 0; i < ir::launch_operand::SharedBytes; ++i)
    bindings_[i].code =
        cast({fmt::format("{}.{}", i < 3 ? grid_ : block_, "xyz"[i % 3]), {Type::I32, true}}, {Type::I64});
  bindings_[ir::launch_operand::SharedBytes].code = lookalike({sharedBytes_, {Type::I64, true}});
}

void Convention::addDerivative(unsigned index) {
  const Leaf& leaf = leaves_.at(index);
  const auto& [element, name] = sources_[leaf.parameter];
  bool isInput = subject_.inputs.contains(index), isOutput = subject_.outputs.contains(index);
  bool isConst = kind_ == Derivatives::Tangents ? !isOutput : !isInput;
  std::string of = isBuffer(index) ? name + leaf.path : name;
  auto found = std::ranges::find(derivatives_, of, &Derivative::of);
  derivativeAt_[index] = {found - derivatives_.begin(), isBuffer(index) ? "" : leaf.path};
  if (found != derivatives_.end()) return;
  CExpression pointer{names_.claim("d_" + of),
                      CType::pointer(isBuffer(index) ? bindings_[index].code.type.pointee : element, isConst)};
  derivatives_.push_back(
      {{pointer, isBuffer(index) ? bindings_[index].bytes : "sizeof(" + element->name + ")"}, of, isInput, isOutput});
}

std::vector<std::string> Convention::parameters(bool withDerivatives) const {
  std::vector<std::string> list;
  if (subject_.isKernel) list = {"dim3 " + grid_, "dim3 " + block_, "size_t " + sharedBytes_};
  list.push_back("cudaStream_t " + stream_);
  for (const auto& [element, name] : sources_) list.push_back(element->name + " " + name);
  for (const Derivative& derivative : derivatives_)
    if (withDerivatives) list.push_back(derivative.whole.code.type.spelling() + " " + derivative.whole.code.text);
  for (const auto& [count, index] : counts_) list.push_back("size_t " + count);
  return list;
}

void Convention::writeChecks(bool withDerivatives, Helpers& helpers, Writer& out) const {
  if (const auto& block = subject_.block)
    out.line(fmt::format("if ({0}.x != {1} || {0}.y != {2} || {0}.z != {3}) return cudaErrorInvalidConfiguration;",
                         block_, (*block)[0], (*block)[1], (*block)[2]));
  std::vector<std::string> written, read;
  for (const auto& [index, leaf] : leaves_) {
    if (!isBuffer(index)) continue;
    const std::string &pointer = bindings_[index].code.text, &first = bindings_[subject_.bufferOf[index]].code.text;
    if (pointer != first) {
      out.line(fmt::format("if ((const void*){} != {}) return cudaErrorInvalidValue;", pointer, first));
    } else {
      (subject_.written.contains(index) ? written : read).push_back(pointer);
    }
  }
  for (const Derivative& derivative : derivatives_)
    if (withDerivatives) (derivative.whole.code.type.isConst ? read : written).push_back(derivative.whole.code.text);
  if (!written.empty() && written.size() + read.size() > 1)
    out.line(fmt::format("if (!{}({{{}}}, {{{}}})) return cudaErrorInvalidValue;", helpers.use("are_distinct"),
                         joined(written), joined(read)));
}

void Convention::writeReturnIfEmpty(Writer& out, const std::function<void()>& writeFirst) const {
  if (!subject_.isKernel) return;
  std::string test = fmt::format("if ({0}.x == 0 || {0}.y == 0 || {0}.z == 0)", grid_);
  if (!writeFirst) return out.line(test + " return cudaSuccess;");
  out.open(test);
  writeFirst();
  out.line("return cudaSuccess;");
  out.close();
}

std::string Convention::explain(const Derivative& derivative) const {
  const std::string& of = derivative.of;
  if (kind_ == Derivatives::Tangents) {
    if (!derivative.isOutput) return fmt::format("the tangent of {}, which is only read.", of);
    return fmt::format(
        "the tangent of {0}, which is updated as {0} is. Where {0} is read or left as it is, it must start as {1}.", of,
        derivative.isInput ? "the initial tangent" : "zero");
  }
  if (!derivative.isInput)
    return fmt::format("the cotangent of {}, which is only read.{}", of,
                       subject_.takesNullCotangents ? " Null means zero." : "");
  if (derivative.isOutput) return fmt::format("the cotangent of {}, which its gradient replaces.", of);
  if (!subject_.overwrites) return fmt::format("the gradient of {} is added to it.", of);
  return fmt::format("the gradient of {} is stored to it{}.", of,
                     derivative.whole.bytes.empty()
                         ? ", in every element that the kernel reads; any others are left as they are"
                         : "");
}

std::vector<std::string> Convention::explanations() const {
  std::vector<std::string> sentences;
  sentences.reserve(derivatives_.size() + counts_.size());
  for (const Derivative& derivative : derivatives_)
    sentences.push_back(derivative.whole.code.text + ": " + explain(derivative));
  for (const auto& [count, index] : counts_) {
    const CExpression& buffer = bindings_[index].code;
    sentences.push_back(fmt::format("{}: the number of {} in {}.", count,
                                    buffer.type.pointee->size == 0 ? "bytes" : "elements", buffer.text));
  }
  return sentences;
}

Binding Convention::addressOfDerivative(unsigned index) const {
  const std::string& path = derivativeAt_.at(index).second;
  Binding binding = derivativeOf(index);
  if (path.empty()) return binding;
  CType member = CType::pointer(Element::of(bindings_[index].code.type), binding.code.type.isConst);
  return {prefixed("&", {binding.code.text + "->" + path.substr(1)}, member), binding.bytes};
}

Launcher Convention::launcher(const std::string& name, const Program& program,
                              const std::vector<Binding>& residuals) const {
  Launcher launcher{name, stream_, subject_.limits, {}, names_, kind_ == Derivatives::Tangents ? "_jvp" : ""};
  bool isDerived = false;
  for (unsigned index = 0; index < program.host->numParameters(); ++index) {
    ir::Role role = program.host->role(index);
    // Saving a few values takes no registers to speak of. A log, the one residual with a size, does.
    isDerived |= role.kind == ir::Role::Residual ? !residuals[role.of].bytes.empty() : role.kind != ir::Role::Primal;
    switch (role.kind) {
      case ir::Role::Primal: launcher.bindings.push_back(bindings_[index]); break;
      case ir::Role::DerivativeOf: launcher.bindings.push_back(addressOfDerivative(role.of)); break;
      case ir::Role::Residual: launcher.bindings.push_back(residuals[role.of]); break;
      default: ir::internalError("a launcher has nothing for '" + program.host->parameter(index)->name + "'");
    }
  }

  // A derivative needs more registers than its source, and must still launch with any block that the source does.
  if (isDerived || !subject_.isKernel)
    launcher.limits = {subject_.limits.mostThreads == 0 ? unsigned{ir::kMostThreadsInBlock}
                                                        : subject_.limits.mostThreads};
  return launcher;
}

}  // namespace unweave::cuda
