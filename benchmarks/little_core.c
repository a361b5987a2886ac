// Stands in for every kernel, and makes some CPUs take three times as long over it.
#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <time.h>

typedef struct {
  int32_t edges[4];
} Window;

typedef struct {
  void (*kernel)(const void*, void*, Window);
  const void* params;
} Original;

char is_slow[CPU_SETSIZE];

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void slowed(const Original* original, void* frame, Window window) {
  const int64_t start = is_slow[sched_getcpu()] ? now_ns() : 0;
  original->kernel(original->params, frame, window);
  if (!start) return;
  for (const int64_t end = start + 3 * (now_ns() - start); now_ns() < end;) continue;
}
