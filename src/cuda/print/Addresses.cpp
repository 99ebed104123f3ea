// A chain of byte offsets becomes a subscript and a member, such as points[i].y, where the type of its base allows it.
// Otherwise the base is reinterpreted, as the type of the access if that divides every step, and else as bytes.
#include <algorithm>

#include "cuda/print/Expressions.h"

namespace unweave::cuda {

using namespace ir;

struct Expressions::Address {
  struct Term {
    const Value* index;
    int64_t scale;
  };

  CExpression base;
  std::vector<Term> terms;
  int64_t offset = 0;
  bool isOnChip = false;  ///< In shared or local memory, where no index overflows an int.

  bool stepsBy(uint64_t size) const {
    return size != 0 && std::ranges::all_of(terms, [&](const Term& term) {
             return term.scale % std::make_signed_t<uint64_t>(size) == 0;
           });
  }
  bool isMultipleOf(uint64_t size) const { return stepsBy(size) && offset % static_cast<int64_t>(size) == 0; }
  bool isBase() const { return terms.empty() && offset == 0; }
};

namespace {

CExpression indexed(const CExpression& pointer, const CExpression& index, const std::string& path, CType type) {
  if (pointer.text[0] == '&' && pointer.precedence == Precedence::Unary && index.text == "0")
    return {pointer.text.substr(1) + path, std::move(type)};
  return {pointer.within(Precedence::Postfix) + "[" + index.text + "]" + path, std::move(type)};
}

CExpression retyped(const CExpression& pointer, const ElementRef& element) {
  return cast(pointer, CType::pointer(element, pointer.type.isConst));
}

}  // namespace

Expressions::Address Expressions::addressOf(const Value* pointer) {
  const Op* step = pointer->definedBy(Opcode::PtrAdd);
  if (step && variables_.isInlined(step)) return addressAfter(*step);
  const analysis::PointsToSet& pointsTo = pointsTo_.of(pointer);
  return {.base = of(pointer),
          .isOnChip = !pointsTo.isUnknown &&
                      std::ranges::none_of(pointsTo.targets, analysis::isGlobal, &analysis::Target::object)};
}

Expressions::Address Expressions::addressAfter(const Op& step) {
  Address address = addressOf(step.operand(0));
  const Value* index = step.operand(1);
  if (index->isLiteral()) {
    address.offset =
        static_cast<int64_t>(address.offset + static_cast<Bits>(index->asInteger()) * step.attributes.scale);
  } else {
    address.terms.push_back({index, step.attributes.scale});
  }
  return address;
}

/// In elements of this size.
CExpression Expressions::subscript(const Address& address, uint64_t size) {
  int64_t unit = static_cast<int64_t>(size), offset = address.offset / unit;
  bool isSimple = address.terms.size() == 1 && address.terms[0].scale == unit && offset == 0;
  std::optional<CExpression> sum;
  auto add = [&](const CExpression& term, std::string_view symbol) {
    Type type = sum ? std::max(sum->type.type, term.type.type) : term.type.type;
    sum = sum ? binary(cast(*sum, {type}), symbol, cast(term, {type})) : term;
  };
  for (const auto& [index, scale] : address.terms) {
    if (isSimple) return (bounds_.isNonNegative(index) ? of(index) : signedAs(index, true)).bare();
    CExpression term = signedAs(index, true);
    bool isNarrow = address.isOnChip && term.bare().type.type <= Type::I32;
    term = isNarrow ? cast(term.bare(), {Type::I32}) : cast(term, {Type::I64});
    CExpression factor = literal(term.type, truncated(scale / unit, term.type.type));
    // The factor's suffix is enough to widen the product.
    if (scale != unit)
      term = term.narrow ? CExpression{term.narrow->within(Precedence::Product) + " * " + factor.text, term.type,
                                       Precedence::Product}
                         : binary(term, "*", factor);
    add(term, "+");
  }
  if (!sum) return literal({Type::I64}, offset).bare();
  if (offset != 0)
    add(literal({std::abs(offset) > INT32_MAX ? Type::I64 : sum->type.type},
                offset < 0 ? -static_cast<Bits>(offset) : offset),
        offset < 0 ? "-" : "+");
  return *sum;
}

/// A pointer to `wanted` if that is given and the address allows it; otherwise to whatever is simplest.
CExpression Expressions::pointerTo(const Address& address, const ElementRef& wanted) {
  if (address.isBase()) return address.base;
  ElementRef unit = address.base.type.pointee;
  if (!address.isMultipleOf(unit->size)) unit = wanted && address.isMultipleOf(wanted->size) ? wanted : Element::byte();
  CExpression base = retyped(address.base, unit);
  return {base.within(Precedence::Sum) + " + " + subscript(address, unit->size).within(Precedence::Product), base.type,
          Precedence::Sum};
}

std::optional<CExpression> Expressions::field(const Address& address, Type type) {
  const Element& element = *address.base.type.pointee;
  if (element.fields.empty()) return std::nullopt;
  Address whole = address, inner;
  // The last step may index an array inside the element.
  if (!whole.stepsBy(element.size) && whole.terms.back().scale == byteSize(type)) {
    inner.terms = {whole.terms.back()};
    whole.terms.pop_back();
  }
  int64_t size = static_cast<int64_t>(element.size), within = (whole.offset % size + size) % size;
  whole.offset -= within;
  auto found = std::ranges::find(element.fields, within, &Element::Field::offset);
  if (!whole.stepsBy(element.size) || found == element.fields.end() || found->type.type != type) return std::nullopt;
  std::string path = found->path;
  if (!inner.terms.empty()) {
    // Only the front end's promise says that the index stays inside that array.
    const std::vector<Op*>& users = inner.terms[0].index->users();
    auto isUnbounded = [](const Op* user) { return user->is(Opcode::PtrAdd) && user->attributes.bound == 0; };
    if (!path.ends_with("[0]") || std::ranges::any_of(users, isUnbounded)) return std::nullopt;
    path.replace(path.size() - 2, 1, subscript(inner, byteSize(type)).text);
  }
  return indexed(address.base, subscript(whole, element.size), path, found->type);
}

CExpression Expressions::place(const Op& access, const ElementRef& element) {
  Address address = addressOf(access.operand(0));
  if (access.stores()) address.base = cast(address.base, CType::pointer(address.base.type.pointee));
  const CType& type = element->fields[0].type;
  if (access.hasFlag(flag::Volatile)) {
    auto watched = std::make_shared<Element>(Element{element->name + " volatile", element->size});
    return prefixed("*", retyped(pointerTo(address, element), watched), type);
  }
  if (!element->isStruct())
    if (std::optional<CExpression> member = field(address, type.type)) return *member;
  if (address.isMultipleOf(element->size))
    return indexed(retyped(address.base, element), subscript(address, element->size), "", type);
  return prefixed("*", retyped(pointerTo(address, element), element), type);
}

CExpression Expressions::pointerTo(const Value* pointer, Type type) {
  Address address = addressOf(pointer);
  address.base = cast(address.base, CType::pointer(address.base.type.pointee));
  std::optional<CExpression> member = field(address, type);
  if (!member) return pointerTo(address, Element::of(CType::of(type)));
  if (address.isBase() && !address.base.type.pointee->isStruct()) return address.base;
  return prefixed("&", *member, CType::pointer(Element::of(member->type)));
}

CExpression Expressions::pointerArithmetic(const Op& step) {
  return pointerTo(addressAfter(step), typing_.ofPointer(step.result(), nullptr).pointee);
}

}  // namespace unweave::cuda
