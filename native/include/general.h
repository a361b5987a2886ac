// Parameters of the kernels in kernels/general.cpp. compiler/primitives.py states the arithmetic.
#pragma once

#include "mix.h"
#include "plan.h"
