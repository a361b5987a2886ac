// A plan is one inference: uploads, launches with their arguments already set, and downloads.

#include <chrono>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "host.h"

namespace armrun::cl {
namespace {

struct Transfer {
  Object buffer;
  size_t size;
  void* staging;  // pinned memory that the bytes pass through, if any
};

struct Launch {
  Object kernel;
  size_t items, group;
};

// Launches that run `turns` times over. Each kernel's first argument is the turn.
struct Loop {
  std::vector<Launch> launches;
  int32_t turns;
};

struct Plan : Handle {
  explicit Plan(const Context& context) : context(context) {}
  ~Plan() override {
    for (auto [buffer, memory] : mapped) {
      api.EnqueueUnmapMemObject(queue.object, buffer, memory, 0, nullptr, nullptr);
    }
    if (queue.object) api.Finish(queue.object);
  }

  const Context& context;
  Owned queue{api.ReleaseCommandQueue};
  Owned timed_queue{api.ReleaseCommandQueue};  // launches cost more there
  std::deque<Owned> objects;
  std::vector<std::pair<Object, void*>> mapped;
  std::vector<Transfer> uploads, downloads;
  std::vector<Loop> loops;
};

// `events` is null, or gets one for each command.
Status enqueue(const Plan& plan, Object queue, void* const* arrays, std::deque<Owned>* events) {
  auto event = [&] { return events ? &events->emplace_back(api.ReleaseEvent).object : nullptr; };
  for (const auto& [buffer, size, staging] : plan.uploads) {
    void* array = *arrays++;
    if (staging) array = std::memcpy(staging, array, size);
    AR_CL_CALL(EnqueueWriteBuffer, queue, buffer, false, 0, size, array, 0, nullptr, event());
  }
  for (const Loop& loop : plan.loops) {
    for (int32_t turn = 0; turn < loop.turns; ++turn) {
      for (const auto& [kernel, items, group] : loop.launches) {
        if (loop.turns > 1) AR_CL_CALL(SetKernelArg, kernel, 0, sizeof turn, &turn);
        AR_CL_CALL(EnqueueNDRangeKernel, queue, kernel, 1, nullptr, &items, &group, 0, nullptr,
                   event());
      }
    }
  }
  for (const auto& [buffer, size, staging] : plan.downloads) {
    void* array = *arrays++;
    if (staging) array = staging;
    AR_CL_CALL(EnqueueReadBuffer, queue, buffer, false, 0, size, array, 0, nullptr, event());
  }
  return 0;
}

Status run(const Plan& plan, Object queue, void* const* arrays, std::deque<Owned>* events) {
  // Even after a failure, the caller's arrays are in use until the queue is empty.
  const Status enqueued = enqueue(plan, queue, arrays, events);
  const Status finished = api.Finish(queue);
  AR_CL_TRY(enqueued);
  AR_CL_TRY(checked(finished, "clFinish"));
  arrays += plan.uploads.size();
  for (const Transfer& download : plan.downloads) {
    void* array = *arrays++;
    if (download.staging) std::memcpy(array, download.staging, download.size);
  }
  return 0;
}

}  // namespace

// The context and every buffer given to the plan must outlive it.
AR_CL_EXPORT Status ar_cl_plan(Context* context, Handle** result) {
  auto plan = std::make_unique<Plan>(*context);
  AR_CL_CREATE(plan->queue.object, CreateCommandQueue, context->object, context->device, 0);
  *result = plan.release();
  return 0;
}

// A device with memory of its own copies fastest, and without blocking, from pinned memory.
AR_CL_EXPORT Status ar_cl_add_transfer(Handle* handle, Owned* buffer, size_t size, size_t is_upload,
                                       size_t is_staged) {
  Plan& plan = *static_cast<Plan*>(handle);
  void* staging = nullptr;
  if (is_staged) {
    Object& pinned = plan.objects.emplace_back(api.ReleaseMemObject).object;
    AR_CL_CREATE(pinned, CreateBuffer, plan.context.object, kReadWrite | kAllocateOnHost, size,
                 nullptr);
    AR_CL_CREATE(staging, EnqueueMapBuffer, plan.queue.object, pinned, true, kMapReadWrite, 0, size,
                 0, nullptr, nullptr);
    plan.mapped.emplace_back(pinned, staging);
  }
  (is_upload ? plan.uploads : plan.downloads).push_back({buffer->object, size, staging});
  return 0;
}

// The launches added next belong to this loop.
AR_CL_EXPORT Status ar_cl_add_loop(Handle* handle, size_t turns) {
  static_cast<Plan*>(handle)->loops.push_back({{}, static_cast<int32_t>(turns)});
  return 0;
}

// The kernel's arguments are the turn, the buffers (which may be null), and then the numbers.
// Those lie one after another in `numbers`, and `sizes` has the size of each and then 0.
AR_CL_EXPORT Status ar_cl_add_launch(Handle* handle, Owned* program, size_t items, size_t group,
                                     Owned* const* buffers, size_t buffer_count,
                                     const char* numbers, const char* sizes) {
  Plan& plan = *static_cast<Plan*>(handle);
  Object& kernel = plan.objects.emplace_back(api.ReleaseKernel).object;
  AR_CL_CREATE(kernel, CreateKernel, program->object, "run");
  uint32_t index = 0;
  const int32_t turn = 0;
  AR_CL_CALL(SetKernelArg, kernel, index++, sizeof turn, &turn);
  for (size_t i = 0; i < buffer_count; ++i) {
    const Object buffer = buffers[i] ? buffers[i]->object : nullptr;
    AR_CL_CALL(SetKernelArg, kernel, index++, sizeof buffer, &buffer);
  }
  for (; *sizes; numbers += *sizes++) {
    uint64_t aligned = 0;
    std::memcpy(&aligned, numbers, *sizes);
    AR_CL_CALL(SetKernelArg, kernel, index++, *sizes, &aligned);
  }
  plan.loops.back().launches.push_back({kernel, items, group});
  return 0;
}

// `arrays` has the host's side of each upload and then of each download.
AR_CL_EXPORT Status ar_cl_run(Handle* handle, void* const* arrays) {
  const Plan& plan = *static_cast<Plan*>(handle);
  return run(plan, plan.queue.object, arrays, nullptr);
}

// As `ar_cl_run`. `times` gets how long the run took, and then when each command started and
// ended, in nanoseconds since the first was enqueued.
AR_CL_EXPORT Status ar_cl_profile(Handle* handle, void* const* arrays, int64_t* times) {
  Plan& plan = *static_cast<Plan*>(handle);
  if (!plan.timed_queue.object) {
    AR_CL_CREATE(plan.timed_queue.object, CreateCommandQueue, plan.context.object,
                 plan.context.device, kQueueProfiling);
  }
  std::deque<Owned> events;
  const auto start = std::chrono::steady_clock::now();
  AR_CL_TRY(run(plan, plan.timed_queue.object, arrays, &events));
  *times++ = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  int64_t origin = 0;
  if (events.empty()) return 0;
  AR_CL_CALL(GetEventProfilingInfo, events[0].object, kEventQueued, 8, &origin, nullptr);
  for (const Owned& event : events) {
    for (uint32_t query : {kEventStart, kEventEnd}) {
      AR_CL_CALL(GetEventProfilingInfo, event.object, query, 8, times, nullptr);
      *times++ -= origin;
    }
  }
  return 0;
}

}  // namespace armrun::cl
