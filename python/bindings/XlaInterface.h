// The binary layout of what XLA passes to a foreign function, in major version 0 of its interface, as far as unweave
// needs it. Later minor versions only add members at the end. test_xla_declarations.py compares it with jaxlib's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "unweave/Value.h"

namespace unweave::python::xla {

struct Context;
struct Error;
struct Extension;

/// How every extensible struct starts.
template <class Self>
struct Sized {  // NOLINT(bugprone-crtp-constructor-accessibility): it stays an aggregate, as in C
  size_t size = sizeof(Self);
  Extension* extension = nullptr;
};

struct Version : Sized<Version> {
  int major = 0;
  int minor = 3;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

/// With one of this kind, XLA is not calling the function but asking about it.
struct Extension {
  static constexpr int AsksForMetadata = 1;

  size_t size;
  int kind;
  Extension* next;
  Metadata* metadata;
};

constexpr DataType typeNumbered(int number) {
  using Kind = DataType::Kind;
  constexpr std::pair<int, DataType> Types[] = {
      {1, {Kind::Bool, 1}},     {2, {Kind::Signed, 1}},    {3, {Kind::Signed, 2}},     {4, {Kind::Signed, 4}},
      {5, {Kind::Signed, 8}},   {6, {Kind::Unsigned, 1}},  {7, {Kind::Unsigned, 2}},   {8, {Kind::Unsigned, 4}},
      {9, {Kind::Unsigned, 8}}, {10, {Kind::Float, 2}},    {11, {Kind::Float, 4}},     {12, {Kind::Float, 8}},
      {15, {Kind::Complex, 8}}, {18, {Kind::Complex, 16}}, {16, {Kind::BrainFloat, 2}}};
  for (auto [known, type] : Types)
    if (known == number) return type;
  return {};
}

struct Buffer : Sized<Buffer> {
  static constexpr int Token = 17;

  int type;
  void* data;
  int64_t rank;
  int64_t* extents;
};

struct Buffers : Sized<Buffers> {
  int64_t count;
  int* kinds;
  Buffer** items;
};

struct Text {
  const char* data;
  size_t size;
};

struct Attributes : Sized<Attributes> {
  int64_t count;
  int* kinds;
  Text** names;
  void** values;
};

struct ErrorRequest : Sized<ErrorRequest> {
  const char* message = nullptr;
  int code = 2;  ///< Unknown.
};

template <class Answer>
struct Question : Sized<Question<Answer>> {
  Context* context = nullptr;
  Answer answer{};
};

struct Api : Sized<Api> {
  Version version;
  const void* internals;
  Error* (*createError)(ErrorRequest*);
  void* unusedAfterErrors[3];
  Error* (*getStream)(Question<uintptr_t>*);
  void* unusedAfterStream[12];
  Error* (*getDeviceOrdinal)(Question<int32_t>*);
};

struct CallFrame : Sized<CallFrame> {
  const Api* api;
  Context* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

}  // namespace unweave::python::xla
