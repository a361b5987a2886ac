// The part of the OpenCL 1.2 API that the host uses. Declaring it here spares the build any SDK.
#pragma once

#include <cstddef>
#include <cstdint>

namespace armrun::cl {

using Status = int32_t;
using Object = void*;  // a platform, device, context, queue, buffer, program, kernel or event

constexpr Status kDeviceNotFound = -1;
constexpr Status kPlatformNotFound = -1001;

constexpr uint64_t kAllDevices = 0xFFFFFFFF;
constexpr uint64_t kQueueProfiling = 1 << 1;
constexpr uint64_t kReadWrite = 1 << 0;
constexpr uint64_t kReadOnly = 1 << 2;
constexpr uint64_t kAllocateOnHost = 1 << 4;
constexpr uint64_t kCopyFromHost = 1 << 5;
constexpr uint64_t kMapRead = 1, kMapReadWrite = 3, kMapOverwrite = 4;
constexpr uint64_t kContentUndefined = 1 << 1;

constexpr uint32_t kFirstDeviceQuery = 0x1000;  // lower ones are about the platform
constexpr uint32_t kUnifiedMemory = 0x1035;
constexpr uint32_t kProgramBinarySizes = 0x1165;
constexpr uint32_t kProgramBinaries = 0x1166;
constexpr uint32_t kProgramBuildLog = 0x1183;
constexpr uint32_t kKernelGroupSize = 0x11B0;
constexpr uint32_t kEventQueued = 0x1280;
constexpr uint32_t kEventStart = 0x1282;
constexpr uint32_t kEventEnd = 0x1283;

#define AR_CL_ANSWER size_t, void*, size_t*
#define AR_CL_EVENTS uint32_t, const Object*, Object*

// X(result, name without "cl", parameters...)
#define AR_CL_FUNCTIONS(X)                                                                         \
  X(Status, GetPlatformIDs, uint32_t, Object*, uint32_t*)                                          \
  X(Status, GetPlatformInfo, Object, uint32_t, AR_CL_ANSWER)                                       \
  X(Status, GetDeviceIDs, Object, uint64_t, uint32_t, Object*, uint32_t*)                          \
  X(Status, GetDeviceInfo, Object, uint32_t, AR_CL_ANSWER)                                         \
  X(Object, CreateContext, const intptr_t*, uint32_t, const Object*, void*, void*, Status*)        \
  X(Object, CreateCommandQueue, Object, Object, uint64_t, Status*)                                 \
  X(Object, CreateBuffer, Object, uint64_t, size_t, const void*, Status*)                          \
  X(Object, CreateProgramWithSource, Object, uint32_t, const char**, const size_t*, Status*)       \
  X(Object, CreateProgramWithBinary, Object, uint32_t, const Object*, const size_t*, const char**, \
    Status*, Status*)                                                                              \
  X(Status, BuildProgram, Object, uint32_t, const Object*, const char*, void*, void*)              \
  X(Status, GetProgramInfo, Object, uint32_t, AR_CL_ANSWER)                                        \
  X(Status, GetProgramBuildInfo, Object, Object, uint32_t, AR_CL_ANSWER)                           \
  X(Object, CreateKernel, Object, const char*, Status*)                                            \
  X(Status, GetKernelWorkGroupInfo, Object, Object, uint32_t, AR_CL_ANSWER)                        \
  X(Status, SetKernelArg, Object, uint32_t, size_t, const void*)                                   \
  X(Status, EnqueueNDRangeKernel, Object, Object, uint32_t, const size_t*, const size_t*,          \
    const size_t*, AR_CL_EVENTS)                                                                   \
  X(Status, EnqueueWriteBuffer, Object, Object, uint32_t, size_t, size_t, void*, AR_CL_EVENTS)     \
  X(Status, EnqueueReadBuffer, Object, Object, uint32_t, size_t, size_t, void*, AR_CL_EVENTS)      \
  X(void*, EnqueueMapBuffer, Object, Object, uint32_t, uint64_t, size_t, size_t, AR_CL_EVENTS,     \
    Status*)                                                                                       \
  X(Status, EnqueueUnmapMemObject, Object, Object, void*, AR_CL_EVENTS)                            \
  X(Status, EnqueueMigrateMemObjects, Object, uint32_t, const Object*, uint64_t, AR_CL_EVENTS)     \
  X(Status, Flush, Object)                                                                         \
  X(Status, Finish, Object)                                                                        \
  X(Status, GetEventProfilingInfo, Object, uint32_t, AR_CL_ANSWER)                                 \
  X(Status, ReleaseEvent, Object)                                                                  \
  X(Status, ReleaseKernel, Object)                                                                 \
  X(Status, ReleaseProgram, Object)                                                                \
  X(Status, ReleaseMemObject, Object)                                                              \
  X(Status, ReleaseCommandQueue, Object)                                                           \
  X(Status, ReleaseContext, Object)

struct Api {
#define AR_CL_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  AR_CL_FUNCTIONS(AR_CL_DECLARE)
#undef AR_CL_DECLARE
};

}  // namespace armrun::cl
