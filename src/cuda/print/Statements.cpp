#include "cuda/print/Statements.h"

#include <fmt/core.h>

#include <algorithm>

namespace unweave::cuda {

using namespace ir;

namespace {

/// For a value that the source does not name.
std::string_view wishFor(const Value* value) {
  if (value->type() == Type::Bool) return "test";
  if (value->type() == Type::Ptr) return "at";
  return value->isArgument() && isInteger(value->type()) ? "k" : "t";
}

}  // namespace

void Statements::writeBody(const Function& function) {
  const Op* last = function.body().yield().previous();
  auto isStatement = [&](const Op* op) { return !variables_.isInlined(op); };
  bool returnsEarly = function.kind == Function::Kind::Kernel && last && last->is(Opcode::If) &&
                      last->numResults() == 0 && last->region(1).isEmpty() &&
                      std::ranges::count_if(last->region().ops(), isStatement) > 2;
  for (const Op* op : function.body().ops())
    if (!returnsEarly || op != last) write(*op);
  if (!returnsEarly) return;
  out_.line(fmt::format("if ({}) return;", expressions_.negationOf(last->operand(0)).text), last->location);
  for (const Op* op : last->region().ops()) write(*op);
}

void Statements::write(const Op& op) {
  if (variables_.isInlined(&op) || op.has(trait::Marks) || extension_(op)) return;
  if (op.is(Opcode::If)) return writeIf(op);
  if (op.is(Opcode::Loop)) return writeLoop(op);
  if (op.numResults() > 1) return writeVectorLoad(op);
  if (op.numResults() == 1 && variables_.of(op.result())) return writeDefinition(op);
  out_.line((op.is(Opcode::Load) ? "(void)" : "") + expressions_.compute(op).text + ";", op.location);
}

std::string Statements::declare(const Variable& variable, const CType& type) {
  std::string name = names_.claim(variable.name().empty() ? wishFor(variable.values.front()) : variable.name());
  for (const Value* value : variable.values) expressions_.bind(value, {name, type});
  return type.spelling() + " " + name;
}

std::string Statements::declare(const Variable& variable, const Value* initial) {
  CType type = expressions_.typing().of(variable.values);
  if (!initial) return declare(variable, type) + (variable.mayBeUndefined ? " = " + literal(type, 0).bare().text : "");
  std::string value = assignable(expressions_.of(initial), type).text;
  return declare(variable, type) + " = " + value;
}

void Statements::writeDefinition(const Op& op) {
  const Variable& variable = *variables_.of(op.result());
  CExpression value = expressions_.compute(op);
  if (variable.declaredAt != &op) return out_.line(assignment(targetOf(variable), value) + ";", op.location);

  CType type = expressions_.typing().of(variable.values);
  bool isConstant = variable.values.size() == 1;
  if (type.type == Type::Ptr && isConstant) type = expressions_.typing().ofPointer(op.result(), value.type.pointee);
  std::string declaration = declare(variable, type);
  out_.line(fmt::format("{}{} = {};", isConstant && type.type != Type::Ptr ? "const " : "", declaration,
                        assignable(value, type).text),
            op.location);
}

CExpression Statements::variableFor(const Op& op) {
  const Variable unused{{op.result()}, &op};
  const Variable& variable = variables_.of(op.result()) ? *variables_.of(op.result()) : unused;
  if (variable.declaredAt == &op) out_.line(declare(variable, nullptr) + ";", op.location);
  return targetOf(variable);
}

void Statements::writeVectorLoad(const Op& op) {
  ElementRef vector = Element::vector(op.result()->type(), op.numResults());
  const Value* source = expressions_.pointsTo().of(op.operand(0)).single();
  std::string place = expressions_.compute(op).text;
  std::string name =
      names_.claim(fmt::format("{}{}", source && !source->name.empty() ? source->name : "v", op.numResults()));
  out_.line(fmt::format("const {} {} = {};", vector->name, name, place), op.location);
  for (const Value* lane : op.results()) {
    const Element::Field& field = vector->fields[lane->index()];
    expressions_.bind(lane, {name + field.path, field.type});
  }
}

Statements::Copies Statements::copiesInto(const Op& op, std::span<Value* const> values) const {
  Copies copies;
  for (size_t i = 0; i < values.size(); ++i) {
    const Variable* to = variables_.of(op.result(i));
    if (!values[i]->isUndefined() && variables_.of(values[i]) != to) copies.push_back({to, values[i]});
  }
  return copies;
}

/// As if all at once: a variable is assigned only when no other copy still needs it.
void Statements::writeCopies(Copies copies) {
  std::vector<std::string> postponed;
  while (!copies.empty()) {
    auto next = std::ranges::find_if(copies, [&](const Copy& copy) {
      return std::ranges::none_of(copies, [&](const Copy& other) {
        return &other != &copy && std::ranges::count(variables_.readBy(other.from), copy.to);
      });
    });
    const Copy& copy = next == copies.end() ? copies.front() : *next;
    CExpression target = targetOf(*copy.to), value = expressions_.of(copy.from);
    Location location = variables_.isInlined(copy.from->op()) ? copy.from->op()->location : Location{};
    if (next == copies.end()) {
      std::string held = names_.claim("next_" + target.text);
      out_.line(fmt::format("{} {} = {};", target.type.spelling(), held, assignable(value, target.type).text),
                location);
      postponed.push_back(fmt::format("{} = {};", target.text, held));
    } else {
      out_.line(assignment(target, value) + ";", location);
    }
    copies.erase(next == copies.end() ? copies.begin() : next);
  }
  for (const std::string& line : postponed) out_.line(line);
}

void Statements::writeBlock(const Region& region, const Copies& copies) {
  names_.openScope();
  for (const Op* op : region.ops()) write(*op);
  writeCopies(copies);
  names_.closeScope();
}

bool Statements::hasStatements(const Region& region) const {
  return std::ranges::any_of(region.ops(),
                             [&](const Op* op) { return !variables_.isInlined(op) && !op->has(trait::Marks); });
}

void Statements::writeIf(const Op& op) {
  std::array<Copies, 2> copies;
  for (unsigned side : {0, 1}) copies[side] = copiesInto(op, op.region(side).yield().operands());
  for (const Variable* variable : variables_.declaredAt(op)) {
    // What an empty `else` would assign is the initial value instead.
    auto otherwise = std::ranges::find(copies[1], variable, &Copy::to);
    bool isDefault =
        otherwise != copies[1].end() && op.region(1).isEmpty() && !variables_.isInlined(otherwise->from->op());
    out_.line(declare(*variable, isDefault ? otherwise->from : nullptr) + ";");
    if (isDefault) copies[1].erase(otherwise);
  }

  auto isIdle = [&](unsigned side) { return copies[side].empty() && !hasStatements(op.region(side)); };
  unsigned first = isIdle(0) && !isIdle(1);
  CExpression condition = first == 0 ? expressions_.of(op.operand(0)) : expressions_.negationOf(op.operand(0));
  out_.open("if (" + condition.text + ")", op.location);
  writeBlock(op.region(first), copies[first]);
  if (first == 0 && !isIdle(1)) {
    out_.reopen("else");
    writeBlock(op.region(1), copies[1]);
  }
  out_.close();
}

/// The copy that can stand in the head of a `for`: it steps a tested variable, by what is in scope there.
std::optional<Statements::Copy> Statements::takeIncrement(const Op& loop, Copies& copies) const {
  std::vector<const Variable*> tested = variables_.readBy(loop.region().yield().operand(0));
  std::function<bool(const Value*, const Variable*)> isStep = [&](const Value* value, const Variable* counter) {
    if (!variables_.isInlined(value->op())) return variables_.of(value) == counter || !loop.region().defines(value);
    return value->op()->isPure() &&
           std::ranges::all_of(value->op()->operands(), [&](const Value* operand) { return isStep(operand, counter); });
  };
  auto found = std::ranges::find_if(copies, [&](const Copy& copy) {
    return std::ranges::count(tested, copy.to) && copy.from->type() != Type::Bool && isStep(copy.from, copy.to);
  });
  if (found == copies.end()) return std::nullopt;
  Copy increment = *found;
  copies.erase(found);
  return increment;
}

void Statements::writeLoop(const Op& op) {
  const Op& yield = op.region().yield();
  Copies entry = copiesInto(op, std::span(op.operands()).subspan(1)),
         again = copiesInto(op, std::span(yield.operands()).subspan(1));
  std::optional<Copy> increment = takeIncrement(op, again);

  const Variable* counter = nullptr;
  if (increment && increment->to->declaredAt == &op && increment->to->values.size() == 2 &&
      increment->to->values[1]->isUnused())
    counter = increment->to;
  auto takeInitial = [&](const Variable* variable) -> const Value* {
    auto copy = std::ranges::find(entry, variable, &Copy::to);
    const Value* initial = copy == entry.end() ? nullptr : copy->from;
    if (initial) entry.erase(copy);
    return initial;
  };
  // The head of the loop runs after the other copies, which must not change what it reads.
  if (counter) {
    auto own = std::ranges::find(entry, counter, &Copy::to);
    auto isClobbered = [&](const Copy& copy) { return std::ranges::count(variables_.readBy(own->from), copy.to); };
    if (own == entry.end() || std::ranges::any_of(entry, isClobbered)) counter = nullptr;
  }
  const Value* start = counter ? takeInitial(counter) : nullptr;
  for (const Variable* variable : variables_.declaredAt(op))
    if (variable != counter) out_.line(declare(*variable, takeInitial(variable)) + ";");
  writeCopies(entry);

  names_.openScope();
  std::string head = counter ? declare(*counter, start) : "", test = expressions_.of(yield.operand(0)).text;
  out_.open(increment ? fmt::format("for ({}; {}; {})", head, test,
                                    assignment(targetOf(*increment->to), expressions_.of(increment->from)))
                      : "while (" + test + ")",
            op.location);
  writeBlock(op.region(), again);
  out_.close();
  names_.closeScope();
}

}  // namespace unweave::cuda
