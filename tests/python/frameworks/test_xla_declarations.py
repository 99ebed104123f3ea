"""python/bindings/XlaInterface.h declares XLA's structs itself. This compiles it beside jaxlib's own header."""

import importlib.util
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]

COMPARISON = r"""
#include <xla/ffi/api/c_api.h>
#include "XlaInterface.h"
using namespace unweave::python::xla;
using unweave::DataType;
using enum DataType::Kind;
using StreamQuestion = Question<uintptr_t>;
using OrdinalQuestion = Question<int32_t>;

#define MEMBER(Ours, ours, Theirs, theirs)                                                                       \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs), #Ours "::" #ours " is misplaced"); \
  static_assert(sizeof(Ours::ours) == sizeof(static_cast<XLA_FFI_##Theirs*>(nullptr)->theirs), #Ours "::" #ours);
// XLA refuses a struct that says it is shorter than it should be.
#define SIZED(Ours, Theirs)                        \
  MEMBER(Ours, size, Theirs, struct_size)          \
  MEMBER(Ours, extension, Theirs, extension_start) \
  static_assert(sizeof(Ours) >= XLA_FFI_##Theirs##_STRUCT_SIZE && sizeof(Ours) <= sizeof(XLA_FFI_##Theirs), #Ours);

SIZED(Version, Api_Version)
MEMBER(Version, major, Api_Version, major_version)
MEMBER(Version, minor, Api_Version, minor_version)
static_assert(Version().major == XLA_FFI_API_MAJOR && Version().minor <= XLA_FFI_API_MINOR);

MEMBER(Metadata, version, Metadata, api_version)
MEMBER(Metadata, traits, Metadata, traits)
MEMBER(Extension, kind, Metadata_Extension, extension_base.type)
MEMBER(Extension, metadata, Metadata_Extension, metadata)
static_assert(Extension::AsksForMetadata == XLA_FFI_Extension_Metadata);

SIZED(Buffer, Buffer)
MEMBER(Buffer, type, Buffer, dtype)
MEMBER(Buffer, data, Buffer, data)
MEMBER(Buffer, rank, Buffer, rank)
MEMBER(Buffer, extents, Buffer, dims)
static_assert(Buffer::Token == XLA_FFI_DataType_TOKEN);
#define TYPE(name, kind, size) static_assert(typeNumbered(XLA_FFI_DataType_##name) == DataType{kind, size}, #name);
TYPE(PRED, Bool, 1) TYPE(F8E5M2, Unknown, 1) TYPE(S4, Unknown, 1)
TYPE(S8, Signed, 1) TYPE(S16, Signed, 2) TYPE(S32, Signed, 4) TYPE(S64, Signed, 8)
TYPE(U8, Unsigned, 1) TYPE(U16, Unsigned, 2) TYPE(U32, Unsigned, 4) TYPE(U64, Unsigned, 8)
TYPE(F16, Float, 2) TYPE(F32, Float, 4) TYPE(F64, Float, 8) TYPE(BF16, BrainFloat, 2)
TYPE(C64, Complex, 8) TYPE(C128, Complex, 16)

SIZED(Buffers, Args)
MEMBER(Buffers, count, Args, size)
MEMBER(Buffers, items, Args, args)
SIZED(Buffers, Rets)
MEMBER(Buffers, count, Rets, size)
MEMBER(Buffers, items, Rets, rets)
SIZED(Attributes, Attrs)
MEMBER(Attributes, values, Attrs, attrs)
MEMBER(Text, data, ByteSpan, ptr)
MEMBER(Text, size, ByteSpan, len)

SIZED(ErrorRequest, Error_Create_Args)
MEMBER(ErrorRequest, message, Error_Create_Args, message)
MEMBER(ErrorRequest, code, Error_Create_Args, errc)
static_assert(ErrorRequest().code == XLA_FFI_Error_Code_UNKNOWN);
SIZED(StreamQuestion, Stream_Get_Args)
MEMBER(StreamQuestion, context, Stream_Get_Args, ctx)
MEMBER(StreamQuestion, answer, Stream_Get_Args, stream)
SIZED(OrdinalQuestion, DeviceOrdinal_Get_Args)
MEMBER(OrdinalQuestion, context, DeviceOrdinal_Get_Args, ctx)
MEMBER(OrdinalQuestion, answer, DeviceOrdinal_Get_Args, device_ordinal)

// XLA makes these two, and may add members at their ends.
MEMBER(Api, version, Api, api_version)
MEMBER(Api, createError, Api, XLA_FFI_Error_Create)
MEMBER(Api, getStream, Api, XLA_FFI_Stream_Get)
MEMBER(Api, getDeviceOrdinal, Api, XLA_FFI_DeviceOrdinal_Get)
MEMBER(CallFrame, extension, CallFrame, extension_start)
MEMBER(CallFrame, api, CallFrame, api)
MEMBER(CallFrame, context, CallFrame, ctx)
MEMBER(CallFrame, operands, CallFrame, args)
MEMBER(CallFrame, results, CallFrame, rets)
MEMBER(CallFrame, attributes, CallFrame, attrs)
"""


def test_the_declarations_are_those_of_jaxlib():
    jaxlib = Path(importlib.util.find_spec("jaxlib").origin).parent
    includes = [f"-I{folder}" for folder in (jaxlib / "include", ROOT / "include", ROOT / "python/bindings")]
    command = ["clang++-22", "-std=c++20", "-fsyntax-only", "-w", *includes, "-x", "c++", "-"]
    done = subprocess.run(command, input=COMPARISON, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
