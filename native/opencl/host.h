// What the OpenCL host's files share. armrun/backends/opencl/driver.py is its only caller.
//
// An exported function that returns a status returns 0, or else the driver's status, and then
// `ar_cl_error` says which call failed.
#pragma once

#include "api.h"

#define AR_CL_EXPORT extern "C" __attribute__((visibility("default")))

// Returns from the caller if a call that gives a status fails.
#define AR_CL_TRY(call) \
  if (const Status failure = (call)) return failure
#define AR_CL_CALL(name, ...) AR_CL_TRY(checked(api.name(__VA_ARGS__), "cl" #name))

// The same for a call that gives an object, and its status through its last parameter.
#define AR_CL_CREATE(target, name, ...)      \
  do {                                       \
    Status status = 0;                       \
    target = api.name(__VA_ARGS__, &status); \
    AR_CL_TRY(checked(status, "cl" #name));  \
  } while (false)

namespace armrun::cl {

extern Api api;

// Passes a status on, and keeps `message` for `ar_cl_error` if it is a failure.
Status checked(Status status, const char* message);

// Anything that Python holds, and gives back to `ar_cl_release`.
struct Handle {
  Handle() = default;
  Handle(const Handle&) = delete;
  virtual ~Handle() = default;
};

// One of the driver's objects. Nothing can be done about a release that fails.
struct Owned : Handle {
  explicit Owned(Status (*release)(Object)) : release(release) {}
  ~Owned() override {
    if (object) release(object);
  }
  Status (*release)(Object);
  Object object = nullptr;
};

struct Context : Owned {
  Context() : Owned(api.ReleaseContext) {}
  Object device = nullptr;
  Owned queue{api.ReleaseCommandQueue};  // for placing buffers
};

}  // namespace armrun::cl
