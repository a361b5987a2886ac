// Walks a program's stages: calls kernels, times them when asked, and follows jumps.
#include <new>

#include "cpu.h"
#include "internal.h"
#include "kernel.h"
#include "pool.h"

namespace armrun {
namespace {

// How long a run may go on before Python gets to handle Ctrl-C. Taking the GIL back can cost 5 ms.
constexpr int64_t kSliceNs = 100'000'000;

void run_task(void* context, int task, int thread) {
  Execution& run = *static_cast<Execution*>(context);
  const Program& program = *run.program;
  const int32_t* first = program.tasks + program.stages[run.position].first_task + task;
  Frame frame = {run.slots, {}, run.scratch + thread * program.scratch_bytes, run.turn, kDone};
  const auto base = reinterpret_cast<uintptr_t>(frame.scratch);
  for (const Call *call = program.calls + first[0], *end = program.calls + first[1]; call != end;
       ++call) {
    frame.band[0] = reinterpret_cast<char*>(base + call->band_input);
    frame.band[1] = reinterpret_cast<char*>(base + call->band_output);
    const int64_t start_ns = run.events ? now_ns() : 0;
    reinterpret_cast<Kernel>(call->kernel)(call->params, frame, call->window);
    if (run.events) {
      const Event event = {int32_t(call->step), thread, start_ns, now_ns()};
      run.events[__atomic_fetch_add(&run.event_count, 1, __ATOMIC_RELAXED)] = event;
    }
    if (frame.status != kDone) {
      __atomic_store_n(&run.failed_step, int32_t(call->step), __ATOMIC_RELAXED);
      __atomic_store_n(&run.status, int32_t(frame.status), __ATOMIC_RELAXED);
      return;
    }
  }
}

void compute(Execution& run, const Stage& stage) {
  if (stage.tasks > 1 && run.threads > 1) {
    armrun_start_pool(run.pool, run.threads);
    Pool* pool = static_cast<Pool*>(*run.pool);
    if (pool) return pool->run(run_task, &run, stage.tasks, stage.little_tasks);
  }
  for (int task = 0; task < stage.tasks; ++task) run_task(&run, task, 0);
}

Status walk(Execution& run) {
  FlushSubnormals flush;
  const Program& program = *run.program;
  int64_t deadline = 0;
  while (run.position < program.stage_count && run.status == kDone) {
    const Stage& stage = program.stages[run.position];
    bool jumps = stage.action == kJump;
    if (stage.action == kCompute) {
      const int32_t* first = program.tasks + stage.first_task;
      const int calls = first[stage.tasks] - first[0];
      if (run.events && run.event_count + calls > run.event_capacity) return kPaused;
      compute(run, stage);
    } else if (stage.action == kJumpUnless) {
      jumps = !*at(Frame{run.slots, {}, nullptr, run.turn, kDone}, stage.condition);
    } else if (stage.action == kRepeat) {
      jumps = ++run.turn < stage.turns;
      if (!jumps) run.turn = 0;
    }
    run.position = jumps ? stage.target : run.position + 1;
    if (!stage.may_pause) continue;
    if (!deadline) deadline = now_ns() + kSliceNs;
    if (now_ns() > deadline) return kPaused;
  }
  return Status(run.status);
}

}  // namespace
}  // namespace armrun

int armrun_run(Execution* execution) {
  execution->position = execution->turn = execution->status = 0;
  execution->events = nullptr;
  return armrun::walk(*execution);
}

int armrun_resume(Execution* execution) { return armrun::walk(*execution); }

void armrun_start_pool(void** pool, int threads) {
  if (*pool && static_cast<armrun::Pool*>(*pool)->is_alive()) return;
  try {
    *pool = new armrun::Pool(threads);
  } catch (const std::bad_alloc&) {
    *pool = nullptr;  // the caller then does all the tasks
  }
}

void armrun_release_pool(void** pool) {
  auto* held = static_cast<armrun::Pool*>(*pool);
  if (held && held->is_alive()) delete held;
  *pool = nullptr;
}
