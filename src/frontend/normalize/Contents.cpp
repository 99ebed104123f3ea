#include "frontend/normalize/Contents.h"

#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include "frontend/SourceLimits.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using llvm::MDNode;

uint64_t numberAt(const MDNode& node, unsigned index) {
  return llvm::mdconst::extract<llvm::ConstantInt>(node.getOperand(index))->getZExtValue();
}

const MDNode& nodeAt(const MDNode& node, unsigned index) { return *llvm::cast<MDNode>(node.getOperand(index)); }

/// Adds the scalars of `size` bytes of an array of `type`, a node of the form {parent, size, name, (type, offset,
/// size)...}.
void addDeclaredFields(const MDNode& type, uint64_t offset, uint64_t size, Contents& contents) {
  uint64_t step = numberAt(type, 1);
  llvm::StringRef name = llvm::cast<llvm::MDString>(type.getOperand(2))->getString();
  const auto* parent = type.getOperand(0).get();
  bool isPointer = name == "any pointer" ||
                   (llvm::cast<MDNode>(parent)->getNumOperands() > 2 &&
                    llvm::cast<llvm::MDString>(nodeAt(type, 0).getOperand(2))->getString().ends_with(" pointer"));
  std::optional<ir::Type> scalar = isPointer            ? ir::Type::Ptr
                                   : name == "float"    ? ir::Type::F32
                                   : name == "double"   ? ir::Type::F64
                                   : name == "_Float16" ? ir::Type::F16
                                   : name == "__bf16"   ? ir::Type::BF16
                                                        : ir::typeNamed("i" + std::to_string(8 * step));
  // Unions and bit-fields are described as runs of chars.
  bool isRawBytes = name == "omnipotent char" && size > 1;
  bool isStruct = type.getNumOperands() > 3;
  if (step == 0 || size % step != 0 || isRawBytes || (!isStruct && !scalar)) {
    contents.isComplete = false;
    return;
  }
  for (uint64_t at = offset; at < offset + size; at += step) {
    if (!isStruct) contents.element.fields.push_back({at, *scalar});
    for (unsigned i = 3; i + 2 < type.getNumOperands(); i += 3)
      addDeclaredFields(nodeAt(type, i), at + numberAt(type, i + 1), numberAt(type, i + 2), contents);
  }
}

/// From the list of (offset, size, access) that Clang attaches to the copy of a struct without bases.
std::optional<Contents> declaredContents(const llvm::MemIntrinsic& copy) {
  const MDNode* fields = copy.getMetadata(llvm::LLVMContext::MD_tbaa_struct);
  const auto* size = dyn_cast<llvm::ConstantInt>(copy.getLength());
  if (!fields || !size || size->isZero() || size->getZExtValue() > limit::ScalarsInType) return std::nullopt;
  Contents contents{.element = {size->getZExtValue()}, .isComplete = true};
  for (unsigned i = 0; i + 2 < fields->getNumOperands(); i += 3) {
    const auto* access = llvm::dyn_cast_or_null<MDNode>(fields->getOperand(i + 2));
    if (!access) return std::nullopt;
    addDeclaredFields(nodeAt(*access, 1), numberAt(*fields, i), numberAt(*fields, i + 1), contents);
  }
  llvm::sort(contents.element.fields, [](const auto& a, const auto& b) { return a.offset < b.offset; });
  return contents;
}

/// Follows a pointer back to where it was given a type.
class Tracer {
 public:
  explicit Tracer(const Program& program) : program_(program), sizes_(program.module->getDataLayout()) {}

  std::optional<Contents> trace(const llvm::Value* pointer, int64_t offset) {
    if (!seen_.insert(pointer).second) return std::nullopt;
    if (const auto* slot = dyn_cast<llvm::AllocaInst>(pointer)) return arrayOf(*slot->getAllocatedType(), offset);
    if (const auto* global = dyn_cast<llvm::GlobalVariable>(pointer)) return arrayOf(*global->getValueType(), offset);
    if (const auto* argument = dyn_cast<llvm::Argument>(pointer))
      return arrayOf(program_.leaves[argument->getArgNo()].target, offset);
    if (const auto* address = dyn_cast<llvm::GEPOperator>(pointer)) return traceAddress(*address, offset);
    if (!llvm::isa<llvm::PHINode, llvm::SelectInst, llvm::AddrSpaceCastOperator>(pointer)) return std::nullopt;
    for (const llvm::Value* operand : llvm::cast<llvm::User>(pointer)->operands())
      if (auto contents = operand->getType()->isPointerTy() ? trace(operand, offset) : std::nullopt) return contents;
    return std::nullopt;
  }

 private:
  std::optional<Contents> traceAddress(const llvm::GEPOperator& address, int64_t offset) {
    // An index into an array moves to another element of the same layout, so it can be taken as zero.
    int64_t inside = offset;
    for (auto step = llvm::gep_type_begin(address); step != llvm::gep_type_end(address); ++step) {
      const auto* index = dyn_cast<llvm::ConstantInt>(step.getOperand());
      if (index && step.isStruct())
        inside += sizes_.getStructLayout(step.getStructType())->getElementOffset(index->getZExtValue());
      else if (index)
        inside += index->getSExtValue() * step.getSequentialElementStride(sizes_);
    }
    std::optional<Contents> contents = arrayOf(*address.getSourceElementType(), inside);
    return contents ? contents : trace(address.getPointerOperand(), inside);
  }

  std::optional<Contents> arrayOf(llvm::Type& type, int64_t offset) const {
    llvm::Type& element = innermostElement(type);
    if (!element.isSized() || sizes_.getTypeAllocSize(&element) > limit::ScalarsInType) return std::nullopt;
    return arrayOf(layoutOf(element, sizes_), offset);
  }

  static std::optional<Contents> arrayOf(ir::Layout element, int64_t offset) {
    if (llvm::all_of(element.fields, [](const auto& field) { return field.type == ir::Type::I8; })) return std::nullopt;
    auto size = static_cast<int64_t>(element.size);
    return Contents{std::move(element), static_cast<uint64_t>((offset % size + size) % size)};
  }

  const Program& program_;
  const llvm::DataLayout& sizes_;
  llvm::SmallPtrSet<const llvm::Value*, 8> seen_;
};

bool holdsMoreThanIntegers(const Contents& contents) {
  return llvm::any_of(contents.element.fields, [](const auto& field) { return !ir::isInteger(field.type); });
}

}  // namespace

std::optional<Contents> contentsOf(const llvm::MemIntrinsic& copy, const Program& program) {
  std::optional<Contents> declared = declaredContents(copy);
  if (declared && declared->isComplete) return declared;
  const auto* transfer = dyn_cast<llvm::MemTransferInst>(&copy);
  std::optional<Contents> to = Tracer(program).trace(copy.getRawDest(), 0);
  std::optional<Contents> from = transfer ? Tracer(program).trace(transfer->getRawSource(), 0) : std::nullopt;
  for (const auto* candidate : {&to, &from, &declared})
    if (*candidate && holdsMoreThanIntegers(**candidate)) return *candidate;
  return to ? to : from;
}

}  // namespace unweave::frontend
