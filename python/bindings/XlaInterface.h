// The binary layout of what XLA passes to a foreign function, in major version 0 of its interface, as far as unweave
// needs it. Later minor versions only add members at the end.
#pragma once

#include <cstddef>
#include <cstdint>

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
