// A plan is one inference: uploads, launches with their arguments already set, and downloads.

#include <chrono>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "host.h"

namespace armrun::cl {

// A mobile driver starts no work until the queue is flushed. LiteRT does that as often on a Mali.
constexpr int kLaunchesPerFlush = 24;

struct Transfer {
  Object buffer;
  size_t size;
  void* memory;  // the buffer while it is mapped, or else pinned memory that the bytes pass through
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
  bool is_unified = false;  // the device shares the host's memory
  Owned queue{api.ReleaseCommandQueue};
  Owned timed_queue{api.ReleaseCommandQueue};  // launches cost more there
  std::deque<Owned> objects;
  std::vector<std::pair<Object, void*>> mapped;
  std::vector<Transfer> uploads, downloads;
  std::vector<Loop> loops;
};

// `events` is null, or gets one for each command. In unified memory a buffer is mapped, so that the
// driver copies nothing.
static Status enqueue(Plan& plan, Object queue, void* const* arrays, std::deque<Owned>* events) {
  auto event = [&] { return events ? &events->emplace_back(api.ReleaseEvent).object : nullptr; };
  if (plan.is_unified) {
    for (auto& [buffer, size, memory] : plan.uploads) {
      AR_CL_CREATE(memory, EnqueueMapBuffer, queue, buffer, false, kMapOverwrite, 0, size, 0,
                   nullptr, nullptr);
    }
    AR_CL_CALL(Finish, queue);
  }
  for (const auto& [buffer, size, memory] : plan.uploads) {
    std::memcpy(memory, *arrays++, size);
    if (plan.is_unified) {
      AR_CL_CALL(EnqueueUnmapMemObject, queue, buffer, memory, 0, nullptr, event());
    } else {
      AR_CL_CALL(EnqueueWriteBuffer, queue, buffer, false, 0, size, memory, 0, nullptr, event());
    }
  }
  int launched = 0;
  for (const Loop& loop : plan.loops) {
    for (int32_t turn = 0; turn < loop.turns; ++turn) {
      for (const auto& [kernel, items, group] : loop.launches) {
        if (loop.turns > 1) AR_CL_CALL(SetKernelArg, kernel, 0, sizeof turn, &turn);
        AR_CL_CALL(EnqueueNDRangeKernel, queue, kernel, 1, nullptr, &items, &group, 0, nullptr,
                   event());
        if (plan.is_unified && ++launched % kLaunchesPerFlush == 0) AR_CL_CALL(Flush, queue);
      }
    }
  }
  for (auto& [buffer, size, memory] : plan.downloads) {
    if (plan.is_unified) {
      AR_CL_CREATE(memory, EnqueueMapBuffer, queue, buffer, false, kMapRead, 0, size, 0, nullptr,
                   event());
    } else {
      AR_CL_CALL(EnqueueReadBuffer, queue, buffer, false, 0, size, memory, 0, nullptr, event());
    }
  }
  return 0;
}

// It may leave buffers to be unmapped, which the queue's next run waits for.
static Status run(Plan& plan, Object queue, void* const* arrays, std::deque<Owned>* events) {
  // Even after a failure, the plan's memory is in use until the queue is empty.
  const Status enqueued = enqueue(plan, queue, arrays, events);
  const Status finished = api.Finish(queue);
  AR_CL_TRY(enqueued);
  AR_CL_TRY(checked(finished, "clFinish"));
  arrays += plan.uploads.size();
  for (const auto& [buffer, size, memory] : plan.downloads) {
    std::memcpy(*arrays++, memory, size);
    if (plan.is_unified)
      AR_CL_CALL(EnqueueUnmapMemObject, queue, buffer, memory, 0, nullptr, nullptr);
  }
  return 0;
}

// The context and every buffer given to the plan must outlive it.
AR_CL_EXPORT Status ar_cl_plan(Context* context, size_t is_unified, Handle** result) {
  auto plan = std::make_unique<Plan>(*context);
  plan->is_unified = is_unified;
  AR_CL_CREATE(plan->queue.object, CreateCommandQueue, context->object, context->device, 0);
  *result = plan.release();
  return 0;
}

// A device with memory of its own copies fastest, and without blocking, from pinned memory.
AR_CL_EXPORT Status ar_cl_add_transfer(Plan& plan, Owned* buffer, size_t size, size_t is_upload) {
  void* staging = nullptr;
  if (!plan.is_unified) {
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
AR_CL_EXPORT Status ar_cl_add_loop(Plan& plan, size_t turns) {
  plan.loops.push_back({{}, static_cast<int32_t>(turns)});
  return 0;
}

// The kernel's arguments are the turn, the buffers (which may be null), and then the numbers.
// Those lie one after another in `numbers`, and `sizes` has the size of each and then 0.
AR_CL_EXPORT Status ar_cl_add_launch(Plan& plan, Owned* program, size_t items, size_t group,
                                     Owned* const* buffers, size_t buffer_count,
                                     const char* numbers, const char* sizes) {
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

// `arrays` has the host's side of each upload and then of each download. Any `times` gets how long
// the run took, and then when each command started and ended, in ns since the first was enqueued.
AR_CL_EXPORT Status ar_cl_run(Plan& plan, void* const* arrays, int64_t* times) {
  if (!times) return run(plan, plan.queue.object, arrays, nullptr);
  if (!plan.timed_queue.object) {
    AR_CL_CREATE(plan.timed_queue.object, CreateCommandQueue, plan.context.object,
                 plan.context.device, kQueueProfiling);
  }
  std::deque<Owned> events;
  AR_CL_CALL(Finish, plan.queue.object);
  const auto start = std::chrono::steady_clock::now();
  AR_CL_TRY(run(plan, plan.timed_queue.object, arrays, &events));
  *times++ = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  AR_CL_CALL(Finish, plan.timed_queue.object);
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
