// The C functions that Python calls for the CPU backend.
#pragma once

#include "plan.h"

#pragma GCC visibility push(default)
extern "C" {

// The text of the headers that declare the shared structs.
const char* armrun_declarations();

// Names with a space after each: this CPU's features, and the levels that it runs, best first.
const char* armrun_features();
const char* armrun_levels();

// Both give null for a name that this build or this CPU lacks.
const Traits* armrun_traits(const char* level);
void* armrun_kernel(const char* level, const char* name);

// Runs from `plan->position` and returns a Status. Only starting the pool allocates.
int armrun_run(Plan* plan);

// Ends the plan's threads.
void armrun_release(Plan* plan);
}
#pragma GCC visibility pop
