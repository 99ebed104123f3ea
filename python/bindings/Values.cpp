#include "Values.h"

#include <cmath>

#include "Arrays.h"
#include "unweave/Error.h"
#include "unweave/detail/Operation.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

constexpr unsigned MaxDepth = 64;

Value importNested(nb::handle object, unsigned depth);

Value importInteger(nb::handle object) {
  if (int64_t number = 0; nb::try_cast(object, number)) return number;
  if (uint64_t number = 0; nb::try_cast(object, number)) return number;
  double rounded = 0;
  return HugeInteger{nb::try_cast(object, rounded) ? rounded : INFINITY};
}

/// A name from a command line need not be Unicode.
std::string importName(nb::handle key) {
  return nb::steal<nb::bytes>(PyUnicode_AsEncodedString(nb::str(key).ptr(), "utf-8", "backslashreplace")).c_str();
}

Record importItems(const nb::dict& dict, unsigned depth) {
  Record record;
  record.reserve(dict.size());
  for (auto [name, value] : dict) record.push_back({importName(name), importNested(value, depth + 1)});
  return record;
}

Sequence importItems(nb::handle iterable, unsigned depth) {
  Sequence sequence;
  sequence.reserve(nb::len(iterable));
  for (nb::handle item : iterable) sequence.push_back(importNested(item, depth + 1));
  return sequence;
}

Value importNested(nb::handle object, unsigned depth) {
  if (depth > MaxDepth) throw ArgumentError("an argument holds itself, or is nested more deeply than any struct");
  if (object.is_none()) return nullptr;
  if (nb::isinstance<nb::bool_>(object)) return object.is(Py_True);
  if (nb::isinstance<nb::int_>(object)) return importInteger(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::dict>(object)) return importItems(nb::borrow<nb::dict>(object), depth);
  if (nb::isinstance<nb::tuple>(object) || nb::isinstance<nb::list>(object)) return importItems(object, depth);

  std::optional<Array> array = importArray(object);
  if (array && !array->shape.empty()) return std::move(*array);
  nb::object plain = nb::module_::import_("unweave._arrays").attr("as_builtin")(object);
  if (!plain.is(object)) return importNested(plain, depth + 1);
  if (array) return std::move(*array);
  return Unusable{std::string("an object of type ") + nb::inst_name(object).c_str() +
                  nb::cast<std::string>(nb::module_::import_("unweave._arrays").attr("why_not_lent")(object))};
}

nb::object exportValue(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return nb::float_(*number);
  if (const auto* array = std::get_if<Array>(&value)) return exportArray(*array);
  if (const auto* record = std::get_if<Record>(&value)) return exportRecord(*record);
  const auto* sequence = std::get_if<Sequence>(&value);
  if (!sequence) return nb::none();
  nb::list items;
  for (const Value& item : *sequence) items.append(exportValue(item));
  return nb::tuple(items);
}

void announceWrites(const Entry& entry, detail::Path& path, const Value& value);

void announceWrites(const Entry& entry, detail::Path& path, const Sequence& sequence) {
  for (size_t i = 0; i < sequence.size(); ++i) {
    path.emplace_back(i);
    announceWrites(entry, path, sequence[i]);
    path.pop_back();
  }
}

void announceWrites(const Entry& entry, detail::Path& path, const Record& record) {
  for (const auto& [name, value] : record) {
    path.emplace_back(name);
    announceWrites(entry, path, value);
    path.pop_back();
  }
}

void announceWrites(const Entry& entry, detail::Path& path, const Value& value) {
  if (const auto* sequence = std::get_if<Sequence>(&value)) return announceWrites(entry, path, *sequence);
  if (const auto* record = std::get_if<Record>(&value)) return announceWrites(entry, path, *record);
  const auto* array = std::get_if<Array>(&value);
  if (array && isFromDlpack(*array) && detail::Operation::receiverAt(entry, path).isWritten) announceWrite(*array);
}

}  // namespace

Value importValue(nb::handle object) { return importNested(object, 0); }

Record importRecord(const nb::dict& dict) { return importItems(dict, 0); }

Arguments importArguments(const nb::tuple& positional, const nb::dict& named) {
  return {importItems(positional, 0), importRecord(named)};
}

Arguments importForRun(const Entry& entry, const nb::tuple& positional, const nb::dict& named) {
  Arguments arguments = importArguments(positional, named);
  detail::Path path;
  announceWrites(entry, path, arguments.positional);
  announceWrites(entry, path, arguments.named);
  return arguments;
}

nb::dict exportRecord(const Record& record) {
  nb::dict dict;
  for (const auto& [name, value] : record) dict[exportText(name)] = exportValue(value);
  return dict;
}

nb::str exportText(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

}  // namespace unweave::python
