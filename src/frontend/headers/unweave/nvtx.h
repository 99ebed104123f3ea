// NVTX's marks, ranges and names, as they are with no profiler attached.
#pragma once

#include <cuda.h>

#define NVTX_VERSION 3
#define NVTX_EVENT_ATTRIB_STRUCT_SIZE uint16_t(sizeof(nvtxEventAttributes_t))
#define NVTX_NO_PUSH_POP_TRACKING (-2)

using nvtxRangeId_t = uint64_t;
using nvtxDomainHandle_t = struct nvtxDomainRegistration_st*;
using nvtxStringHandle_t = struct nvtxStringRegistration_st*;
enum nvtxColorType_t { NVTX_COLOR_UNKNOWN, NVTX_COLOR_ARGB };
enum nvtxMessageType_t {
  NVTX_MESSAGE_UNKNOWN,
  NVTX_MESSAGE_TYPE_ASCII,
  NVTX_MESSAGE_TYPE_UNICODE,
  NVTX_MESSAGE_TYPE_REGISTERED
};

struct nvtxEventAttributes_t {
  uint16_t version, size;
  uint32_t category;
  int32_t colorType;
  uint32_t color;
  int32_t payloadType, reserved0;
  union {
    uint64_t ullValue;
  } payload;
  int32_t messageType;
  union {
    const char* ascii;
    const wchar_t* unicode;
    nvtxStringHandle_t registered;
  } message;
};

#define UNWEAVE_NVTX(suffix, Char)                                                                                \
  inline void nvtxMark##suffix(const Char*) {}                                                                    \
  inline nvtxRangeId_t nvtxRangeStart##suffix(const Char*) { return 0; }                                          \
  inline int nvtxRangePush##suffix(const Char*) { return NVTX_NO_PUSH_POP_TRACKING; }                             \
  inline void nvtxNameCategory##suffix(uint32_t, const Char*) {}                                                  \
  inline void nvtxNameOsThread##suffix(uint32_t, const Char*) {}                                                  \
  inline void nvtxNameCudaDevice##suffix(int, const Char*) {}                                                     \
  inline void nvtxNameCudaStream##suffix(cudaStream_t, const Char*) {}                                            \
  inline void nvtxNameCudaEvent##suffix(cudaEvent_t, const Char*) {}                                              \
  inline nvtxDomainHandle_t nvtxDomainCreate##suffix(const Char*) { return nullptr; }                             \
  inline nvtxStringHandle_t nvtxDomainRegisterString##suffix(nvtxDomainHandle_t, const Char*) { return nullptr; } \
  inline void nvtxDomainNameCategory##suffix(nvtxDomainHandle_t, uint32_t, const Char*) {}
UNWEAVE_NVTX(, char)
UNWEAVE_NVTX(A, char)
UNWEAVE_NVTX(W, wchar_t)
#undef UNWEAVE_NVTX

inline void nvtxInitialize(const void*) {}
inline void nvtxMarkEx(const nvtxEventAttributes_t*) {}
inline nvtxRangeId_t nvtxRangeStartEx(const nvtxEventAttributes_t*) { return 0; }
inline void nvtxRangeEnd(nvtxRangeId_t) {}
inline int nvtxRangePushEx(const nvtxEventAttributes_t*) { return NVTX_NO_PUSH_POP_TRACKING; }
inline int nvtxRangePop() { return NVTX_NO_PUSH_POP_TRACKING; }
inline void nvtxDomainMarkEx(nvtxDomainHandle_t, const nvtxEventAttributes_t*) {}
inline nvtxRangeId_t nvtxDomainRangeStartEx(nvtxDomainHandle_t, const nvtxEventAttributes_t*) { return 0; }
inline void nvtxDomainRangeEnd(nvtxDomainHandle_t, nvtxRangeId_t) {}
inline int nvtxDomainRangePushEx(nvtxDomainHandle_t, const nvtxEventAttributes_t*) { return NVTX_NO_PUSH_POP_TRACKING; }
inline int nvtxDomainRangePop(nvtxDomainHandle_t) { return NVTX_NO_PUSH_POP_TRACKING; }
inline void nvtxDomainDestroy(nvtxDomainHandle_t) {}
