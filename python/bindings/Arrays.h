// Python's arrays to unweave's and back, never with a copy.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "unweave/Value.h"

namespace unweave::python {

/// Such as "f4".
std::string numpyCode(DataType type);

/// Empty unless the object speaks the buffer protocol or DLPack. The array may be destroyed on any thread.
std::optional<Array> importArray(nanobind::handle object);

/// Of an imported array. Only such libraries keep track of writes.
bool isFromDlpack(const Array& array);
void announceWrite(const Array& array);

/// An array of the same library as the one whose tag it has, or of NumPy if it has none.
nanobind::object exportArray(const Array& array);

void bindArrays(nanobind::module_& core);

}  // namespace unweave::python
