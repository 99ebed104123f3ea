// How the types of the source relate to the types of arrays.
#pragma once

#include "frontend/Frontend.h"
#include "unweave/Value.h"

namespace unweave::driver {

using frontend::SourceType;

/// As NumPy names it, such as "float32".
std::string nameOf(DataType type);
/// Such as "{x: float32 at 0, id: int32 at 4} of 8 bytes".
std::string describeElements(const Array& array);

DataType dataTypeOf(const SourceType& type);
/// The scalars in a value of this type, in order. The bytes of an Opaque member are one field of an unknown type.
std::vector<Field> fieldsOf(const SourceType& type);
/// Those in one element of the array.
std::vector<Field> fieldsOf(const Array& array);
/// The type that all the fields have, if they have one.
std::optional<DataType> commonType(const std::vector<Field>& fields);

std::optional<ir::Type> irTypeOf(DataType type);
ir::Layout layoutOf(const Array& array);

/// The natural view of a variable: an array of scalars if they are all of one type, and of structs if not.
Array viewOf(const SourceType& type, void* data);

}  // namespace unweave::driver
