#include "cuda/print/Kernel.h"

#include <fmt/core.h>

#include <algorithm>

#include "cuda/lower/PrintForm.h"
#include "cuda/print/Halves.h"
#include "cuda/print/Statements.h"
#include "ir/Clone.h"
#include "ir/Memory.h"
#include "ir/Pass.h"

namespace unweave::cuda {

using namespace ir;

namespace {

constexpr int64_t kSharedAlignment = 16;
constexpr int64_t kMostLocalBytes = 512 << 10;

/// ptxas accepts a larger frame, and then no launch succeeds.
void checkLocalMemory(const Function& kernel) {
  std::vector<Op*> arrays = collect(kernel.body(), Opcode::Local);
  auto bytesOf = [](const Op* array) { return array->operand(0)->asInteger(); };
  int64_t total = 0;
  for (const Op* array : arrays) total += bytesOf(array);
  if (total <= kMostLocalBytes) return;
  const Op* largest = std::ranges::max(arrays, {}, bytesOf);
  refuse(largest->location ? largest->location : kernel.location,
         fmt::format("'{}' needs {} bytes of local memory for each thread, with the derivatives and checkpoints of its "
                     "arrays, and a GPU allows {}",
                     kernel.name, total, kMostLocalBytes),
         "use smaller local arrays, or pass the largest in as a buffer");
}

class KernelWriter {
 public:
  KernelWriter(const Function& kernel, const KernelHead& head, Names names, Helpers& helpers, Writer& out)
      : kernel_(kernel), head_(head), names_(std::move(names)), expressions_(kernel, head.target, helpers), out_(out) {}

  std::map<size_t, CType> write() {
    std::map<size_t, CType> passed;
    std::vector<std::string> parameters;
    for (Value* parameter : kernel_.body().arguments()) {
      size_t index = parameter->index();
      if (head_.globals.contains(index)) {
        expressions_.bind(parameter, head_.globals.at(index));
      } else if (!parameter->isUnused() || head_.target == Target::Nvrtc || index == head_.templateParameter) {
        CExpression code{names_.claim(parameter->name.empty() ? "arg" : parameter->name), typeOf(parameter)};
        expressions_.bind(parameter, code);
        if (index == head_.templateParameter) {
          out_.line("template <bool " + code.text + ">");
          continue;
        }
        passed[index] = code.type;
        parameters.push_back(code.type.spelling() + (isRestricted(parameter) ? " __restrict__ " : " ") + code.text);
      }
    }
    out_.open(fmt::format("{}__global__ void {}{}({})", head_.target == Target::Nvrtc ? "extern \"C\" " : "", bounds(),
                          head_.name, joined(parameters)));
    Statements(expressions_, out_, names_, [&](const Op& op) { return writeSpecial(op); }).writeBody(kernel_);
    out_.close();
    return passed;
  }

 private:
  CType typeOf(Value* parameter) const {
    auto declared = head_.declared.find(parameter->index());
    bool isDeclared = declared != head_.declared.end();
    if (parameter->type() == Type::Ptr)
      return expressions_.typing().ofPointer(parameter, isDeclared ? declared->second.pointee : nullptr);
    return isDeclared ? declared->second : expressions_.typing().of({parameter});
  }

  /// nvcc takes __restrict__ to mean that no other thread writes what this one reads, even across a barrier.
  bool isRestricted(const Value* parameter) const {
    if (parameter->type() != Type::Ptr || !kernel_.buffer(parameter->index()).noAlias) return false;
    for (size_t i = 0; i < kernel_.numParameters(); ++i)
      if (std::ranges::count(kernel_.buffer(i).pointsInto, parameter->index())) return false;
    bool isLoaded = false, isWritten = false, isOrdered = false;
    walk(kernel_.body(), [&](const Op& op) {
      isOrdered |= op.has(trait::Orders) || op.hasFlag(flag::Volatile);
      if (!op.isAccess()) return;
      const analysis::PointsToSet& address = expressions_.pointsTo().of(op.operand(0));
      if (!address.isUnknown && !address.contains(parameter)) return;
      isLoaded |= op.is(Opcode::Load) || op.is(Opcode::AtomicCas) || exclusiveOf(op);
      isWritten |= op.stores();
    });
    return !(isLoaded && isWritten && isOrdered);
  }

  std::string bounds() const {
    auto [threads, blocks] = head_.limits;
    if (threads == 0) return "";
    return blocks == 0 ? fmt::format("__launch_bounds__({}) ", threads)
                       : fmt::format("__launch_bounds__({}, {}) ", threads, blocks);
  }

  bool writeSpecial(const Op& op) {
    if (op.is(Opcode::Fail) && head_.target == Target::Nvrtc) {
      out_.line("return;", op.location);
    } else if (op.is(Opcode::Fail)) {
      out_.line(fmt::format("assert(!{});", stringLiteral(op.attributes.text)), op.location);
      out_.line("__trap();");
    } else if (op.is(Opcode::Local) || op.is(Opcode::Shared)) {
      CType type = expressions_.typing().ofPointer(op.result(), nullptr);
      auto differs = [&](const Op* access) { return accessedType(*access) != type.pointee->fields[0].type.type; };
      if (type.pointee->fields.empty() || std::ranges::any_of(accessesTo(op), differs)) type.pointee = Element::byte();
      type.isConst = false;
      offsetOf(op) ? declareInDynamicMemory(op, type) : declareArray(op, type);
    } else {
      return false;
    }
    return true;
  }

  std::vector<Op*> accessesTo(const Op& array) const {
    return collect(kernel_.body(), [&](const Op& op) {
      return op.isAccess() && expressions_.pointsTo().of(op.operand(0)).contains(array.result());
    });
  }

  int64_t alignmentOf(const Op& array) const {
    int64_t alignment = array.attributes.align;
    for (const Op* op : accessesTo(array)) {
      size_t lanes = op->is(Opcode::Store) ? op->operands().size() - 1 : op->numResults();
      alignment = std::max<int64_t>(alignment, lanes * byteSize(accessedType(*op)));
    }
    return alignment;
  }

  std::string claim(const Op& array, const CType& type) {
    std::string name = names_.claim(array.result()->name.empty() ? "array" : array.result()->name);
    expressions_.bind(array.result(), {name, type});
    return name;
  }

  void declareArray(const Op& op, const CType& type) {
    if (!op.operand(0)->isConstant()) internalError("a shared array of run-time size has no place");
    int64_t size = static_cast<int64_t>(type.pointee->size), alignment = alignmentOf(op);
    out_.line(fmt::format("{}{}{} {}[{}]{};", op.is(Opcode::Shared) ? "__shared__ " : "",
                          alignment > size ? fmt::format("__align__({}) ", alignment) : "", type.pointee->name,
                          claim(op, type), std::max<int64_t>((op.operand(0)->asInteger() + size - 1) / size, 1),
                          op.hasFlag(flag::Zeroed) ? " = {}" : ""),
              op.location);
  }

  void declareInDynamicMemory(const Op& op, const CType& type) {
    if (!dynamic_) {
      int64_t alignment = kSharedAlignment;
      for (const Op* array : collect(kernel_.body(), Opcode::Shared))
        alignment = std::max(alignment, array->attributes.align);
      // All the declarations of one name must agree.
      dynamic_ = {
          names_.claim(alignment == kSharedAlignment ? "shared_memory" : fmt::format("shared_memory_{}", alignment)),
          CType::pointer(Element::byte())};
      out_.line(fmt::format("extern __shared__ __align__({}) char {}[];", alignment, dynamic_->text));
    }
    CExpression start = *dynamic_;
    if (!op.operand(1)->is(0))
      start = {start.text + " + " + expressions_.of(op.operand(1)).bare().within(Precedence::Product), start.type,
               Precedence::Sum};
    out_.line(fmt::format("{} {} = {};", type.spelling(), claim(op, type), assignable(start, type).text), op.location);
  }

  const Function& kernel_;
  const KernelHead& head_;
  Names names_;
  Expressions expressions_;
  Writer& out_;
  std::optional<CExpression> dynamic_;
};

}  // namespace

std::map<size_t, CType> writeKernel(Function& kernel, const KernelHead& head, Names names, Helpers& helpers,
                                    Writer& out) {
  checkLocalMemory(kernel);
  pass::run("print-form", convertToPrintForm, kernel);
  return KernelWriter(kernel, head, std::move(names), helpers, out).write();
}

KernelSource printForJit(const Function& kernel) {
  Names names;
  KernelHead head{names.claim(kernel.name + "_kernel"), Target::Nvrtc};
  // The bound makes a kernel that wants many registers fit its block.
  if (const auto& block = kernel.blockShape) head.limits.mostThreads = (*block)[0] * (*block)[1] * (*block)[2];
  Helpers helpers;
  Writer out(kernel.location.file);
  writeKernel(*clone(kernel), head, names, helpers, out);
  return {halvesForJit(out.text()) + helpers.definitions() + "\n" + out.text(), head.name};
}

}  // namespace unweave::cuda
