// Opens the OpenCL driver at run time, and makes contexts, buffers and programs.

#include "host.h"

#include <dlfcn.h>

#include <memory>
#include <string>
#include <vector>

namespace armrun::cl {

Api api;

namespace {

constexpr Status kNoDriver = 1;  // the driver's own failures are negative

struct Device {
  Object platform, device;
};

thread_local std::string last_error;
std::vector<Device> devices;

Status list_devices(Object platform) {
  uint32_t count = 0;
  const Status status = api.GetDeviceIDs(platform, kAllDevices, 0, nullptr, &count);
  if (status == kDeviceNotFound || (!status && !count)) return 0;
  AR_CL_TRY(checked(status, "clGetDeviceIDs"));
  std::vector<Object> found(count);
  AR_CL_CALL(GetDeviceIDs, platform, kAllDevices, count, found.data(), nullptr);
  for (Object device : found) devices.push_back({platform, device});
  return 0;
}

Status build(const Context& context, Object program, const char* options) {
  const Status status = api.BuildProgram(program, 1, &context.device, options, nullptr, nullptr);
  if (!status) return 0;
  size_t size = 0;
  AR_CL_CALL(GetProgramBuildInfo, program, context.device, kProgramBuildLog, 0, nullptr, &size);
  std::string log(size, '\0');
  AR_CL_CALL(GetProgramBuildInfo, program, context.device, kProgramBuildLog, size, log.data(),
             nullptr);
  return checked(status, ("clBuildProgram\n" + log).c_str());
}

}  // namespace

Status checked(Status status, const char* message) {
  if (status) last_error = message;
  return status;
}

AR_CL_EXPORT const char* ar_cl_error() { return last_error.c_str(); }

AR_CL_EXPORT void ar_cl_release(Handle* handle) { delete handle; }

// Loads a driver and counts its devices. It must succeed before any call below, and only once.
AR_CL_EXPORT Status ar_cl_load(const char* path, size_t* device_count) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return checked(kNoDriver, dlerror());
#define AR_CL_FIND(result, name, ...)                                          \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, "cl" #name)); \
  if (!api.name) return checked(kNoDriver, "it has no cl" #name);
  AR_CL_FUNCTIONS(AR_CL_FIND)
#undef AR_CL_FIND
  devices.clear();
  uint32_t count = 0;
  const Status status = api.GetPlatformIDs(0, nullptr, &count);
  if (status != kPlatformNotFound) AR_CL_TRY(checked(status, "clGetPlatformIDs"));
  std::vector<Object> platforms(status ? 0 : count);
  if (!platforms.empty()) AR_CL_CALL(GetPlatformIDs, count, platforms.data(), nullptr);
  // One broken platform must not hide the devices of the others.
  Status broken = 0;
  for (Object platform : platforms) {
    if (const Status failure = list_devices(platform)) broken = failure;
  }
  *device_count = devices.size();
  return devices.empty() ? broken : 0;
}

// Answers a query about a device or its platform. With no `answer`, it only sets `size`.
AR_CL_EXPORT Status ar_cl_describe(size_t index, size_t query, void* answer, size_t* size) {
  if (query < kFirstDeviceQuery) {
    AR_CL_CALL(GetPlatformInfo, devices[index].platform, query, *size, answer, size);
  } else {
    AR_CL_CALL(GetDeviceInfo, devices[index].device, query, *size, answer, size);
  }
  return 0;
}

AR_CL_EXPORT Status ar_cl_context(size_t index, Context** result) {
  auto context = std::make_unique<Context>();
  context->device = devices[index].device;
  AR_CL_CREATE(context->object, CreateContext, nullptr, 1, &context->device, nullptr, nullptr);
  AR_CL_CREATE(context->queue.object, CreateCommandQueue, context->object, context->device, 0);
  *result = context.release();
  return 0;
}

// A buffer with `data` is a constant. In unified memory, others are made so that they can be
// mapped.
AR_CL_EXPORT Status ar_cl_buffer(Context* context, size_t size, const void* data, Owned** result) {
  auto buffer = std::make_unique<Owned>(api.ReleaseMemObject);
  uint32_t is_unified = 0;
  AR_CL_CALL(GetDeviceInfo, context->device, kUnifiedMemory, 4, &is_unified, nullptr);
  const uint64_t flags =
      data ? kReadOnly | kCopyFromHost : kReadWrite | (is_unified ? kAllocateOnHost : 0);
  AR_CL_CREATE(buffer->object, CreateBuffer, context->object, flags, size, data);
  // Drivers put off allocating until the first run, when no other backend can step in.
  AR_CL_CALL(EnqueueMigrateMemObjects, context->queue.object, 1, &buffer->object,
             data ? 0 : kContentUndefined, 0, nullptr, nullptr);
  AR_CL_CALL(Finish, context->queue.object);
  *result = buffer.release();
  return 0;
}

// Builds source text, or what `ar_cl_binary` gave.
AR_CL_EXPORT Status ar_cl_program(Context* context, const char* code, size_t size, size_t is_binary,
                                  const char* options, Owned** result) {
  auto program = std::make_unique<Owned>(api.ReleaseProgram);
  if (is_binary) {
    AR_CL_CREATE(program->object, CreateProgramWithBinary, context->object, 1, &context->device,
                 &size, &code, nullptr);
  } else {
    AR_CL_CREATE(program->object, CreateProgramWithSource, context->object, 1, &code, &size);
  }
  AR_CL_TRY(build(*context, program->object, options));
  *result = program.release();
  return 0;
}

// With no `binary`, it only sets `size`.
AR_CL_EXPORT Status ar_cl_binary(Owned* program, void* binary, size_t* size) {
  if (binary) {
    AR_CL_CALL(GetProgramInfo, program->object, kProgramBinaries, sizeof binary, &binary, nullptr);
  } else {
    AR_CL_CALL(GetProgramInfo, program->object, kProgramBinarySizes, sizeof *size, size, nullptr);
  }
  return 0;
}

// The largest work-group that the program's kernel can run with, given its use of registers.
AR_CL_EXPORT Status ar_cl_group_limit(Context* context, Owned* program, size_t* limit) {
  Owned kernel(api.ReleaseKernel);
  AR_CL_CREATE(kernel.object, CreateKernel, program->object, "run");
  AR_CL_CALL(GetKernelWorkGroupInfo, kernel.object, context->device, kKernelGroupSize,
             sizeof *limit, limit, nullptr);
  return 0;
}

}  // namespace armrun::cl
