// Python's objects to unweave's values and back.
#pragma once

#include <nanobind/nanobind.h>

#include "unweave/Entry.h"

namespace unweave::python {

/// What no parameter takes becomes Unusable, to be refused under the parameter's name.
Value importValue(nanobind::handle object);
Record importRecord(const nanobind::dict& dict);
Arguments importArguments(const nanobind::tuple& positional, const nanobind::dict& named);
/// Also tells the libraries of the arrays that the entry writes.
Arguments importForRun(const Entry& entry, const nanobind::tuple& positional, const nanobind::dict& named);

nanobind::dict exportRecord(const Record& record);

/// Bytes that are not UTF-8, as in a quoted line of Latin-1 source, are replaced.
nanobind::str exportText(std::string_view text);

}  // namespace unweave::python
