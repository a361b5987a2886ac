// The runtime as Python and the C library call it. Only Python's build of it exports these.
#pragma once

#include "isa.h"
#include "program.h"
#include "topology.h"

#pragma GCC visibility push(default)
extern "C" {

// The text of the headers that declare the shared structs.
const char* armrun_declarations();

// A hash of the sources that decide what a program's bytes mean.
const char* armrun_layout();

// Names with a space after each: this CPU's features, and the ISAs that it runs, best first.
const char* armrun_features();
const char* armrun_isas();

// Null for an unknown name. The ISA need not be one that this build or this CPU has.
const Traits* armrun_traits(const char* isa);

// Null for a name that this build or this CPU lacks.
void* armrun_kernel(const char* isa, const char* name);

void armrun_topology(Topology* found);

uint64_t armrun_checksum(const void* data, uint64_t bytes);

// Turns an image's pointers into addresses, in place, and enters the image in `slots`, which has
// the constants. Returns null, or the name of a kernel that is missing.
const char* armrun_link(Program* image, char** slots);

// These return a Status. Only starting the pool allocates. `armrun_run` starts from the first
// stage and records no events, whatever an earlier run has left behind.
int armrun_run(Execution* execution);
int armrun_resume(Execution* execution);

// Starts a pool's threads ahead of the first stage that needs them, and ends them.
void armrun_start_pool(void** pool, int threads);
void armrun_release_pool(void** pool);
}
#pragma GCC visibility pop
