// Walks a plan's stages: calls kernels, times them when asked, and follows jumps.
#include "armrun.h"
#include "cpu.h"
#include "kernel.h"
#include "pool.h"

namespace armrun {
namespace {

// How long a loop may run before Python gets to handle Ctrl-C.
constexpr int64_t kLoopSliceNs = 50'000'000;

void run_task(void* context, int task, int thread) {
  Plan& plan = *static_cast<Plan*>(context);
  const int32_t* first = plan.tasks + plan.stages[plan.position].first_task + task;
  Frame frame = {plan.slots, {}, plan.scratch + thread * plan.scratch_bytes, plan.turn, kDone};
  const auto base = reinterpret_cast<uintptr_t>(frame.scratch);
  for (const Call *call = plan.calls + first[0], *end = plan.calls + first[1]; call != end;
       ++call) {
    frame.band[0] = reinterpret_cast<char*>(base + call->band_input);
    frame.band[1] = reinterpret_cast<char*>(base + call->band_output);
    const int64_t start_ns = plan.events ? now_ns() : 0;
    reinterpret_cast<Kernel>(call->kernel)(call->params, frame, call->window);
    if (plan.events) {
      const Event event = {int32_t(call->step), thread, start_ns, now_ns()};
      plan.events[__atomic_fetch_add(&plan.event_count, 1, __ATOMIC_RELAXED)] = event;
    }
    if (frame.status != kDone) {
      __atomic_store_n(&plan.failed_step, int32_t(call->step), __ATOMIC_RELAXED);
      __atomic_store_n(&plan.status, int32_t(frame.status), __ATOMIC_RELAXED);
      return;
    }
  }
}

void compute(Plan& plan, const Stage& stage) {
  if (stage.tasks == 1) return run_task(&plan, 0, 0);
  Pool* pool = static_cast<Pool*>(plan.pool);
  if (!pool || !pool->is_alive()) plan.pool = pool = new Pool(plan.threads);
  pool->run(run_task, &plan, stage.tasks);
}

Status walk(Plan& plan) {
  int64_t deadline = 0;
  while (plan.position < plan.stage_count && plan.status == kDone) {
    const Stage& stage = plan.stages[plan.position];
    bool jumps = stage.action == kJump;
    if (stage.action == kCompute) {
      const int calls = plan.tasks[stage.first_task + stage.tasks] - plan.tasks[stage.first_task];
      if (plan.events && plan.event_count + calls > plan.event_capacity) return kPaused;
      compute(plan, stage);
    } else if (stage.action == kJumpUnless) {
      jumps = !*at(Frame{plan.slots, {}, nullptr, plan.turn, kDone}, stage.condition);
    } else if (stage.action == kRepeat) {
      jumps = ++plan.turn < stage.turns;
      if (!jumps) plan.turn = 0;
    }
    const bool loops = jumps && stage.action != kRepeat && stage.target <= plan.position;
    plan.position = jumps ? stage.target : plan.position + 1;
    if (loops && !deadline) deadline = now_ns() + kLoopSliceNs;
    if (loops && now_ns() > deadline) return kPaused;
  }
  const auto status = Status(plan.status);
  plan.position = plan.turn = plan.status = 0;
  return status;
}

}  // namespace
}  // namespace armrun

int armrun_run(Plan* plan) {
  armrun::FlushSubnormals flush;
  return armrun::walk(*plan);
}

void armrun_release(Plan* plan) {
  auto* pool = static_cast<armrun::Pool*>(plan->pool);
  if (pool && pool->is_alive()) delete pool;
  plan->pool = nullptr;
}
