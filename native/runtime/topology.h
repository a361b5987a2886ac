// The cores that this process may use. Python and the C library both choose their threads from it.
#pragma once

#include <stdint.h>

struct Core {
  int32_t cpu;
  int32_t capacity;  // as Linux rates it: 1024 for the machine's fastest
};

struct Topology {
  Core cores[1024];  // those of the affinity mask, fastest first
  int32_t count;
  int32_t fast;    // the first so many are not little cores
  int32_t usable;  // how many of them the cgroup's CPU quota can keep busy
};
