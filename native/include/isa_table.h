// The traits of every instruction set, also of those that this build lacks, so that a laptop can
// compile for a board. kernels/matrix.cpp checks its own row when it is built.
#pragma once

#include "isa.h"

namespace armrun {

#if defined(__x86_64__)
constexpr bool kHostBytesAreUnsigned = true;
#else
constexpr bool kHostBytesAreUnsigned = false;
#endif

constexpr Traits neon_traits = {"neon", 4, false, true, {4, 1, 1, 4, false}, {4, 4, 2, 1, true}};
constexpr Traits dotprod_traits = {"dotprod", 4, false, true, neon_traits.f32, {4, 4, 4, 1, false}};
constexpr Traits i8mm_traits = {"i8mm", 4, false, true, neon_traits.f32, {4, 8, 8, 1, false}};
constexpr Traits avx2_traits = {"avx2", 8, true, false, {2, 1, 1, 4, false}, {2, 2, 2, 2, false}};
constexpr Traits avxvnni_traits = {"avxvnni", 8, true, false, avx2_traits.f32, {2, 4, 4, 1, false}};
constexpr Traits avx512_traits = {"avx512",           16, true, false, {4, 1, 1, 4, false},
                                  {4, 2, 2, 2, false}};
constexpr Traits avx512vnni_traits = {"avx512vnni",       16, true, false, avx512_traits.f32,
                                      {4, 4, 4, 1, false}};
constexpr Traits portable_traits = {"portable",    4, kHostBytesAreUnsigned, false, avx2_traits.f32,
                                    avx2_traits.i8};

constexpr const Traits* kAllTraits[] = {&neon_traits,       &dotprod_traits, &i8mm_traits,
                                        &avx2_traits,       &avxvnni_traits, &avx512_traits,
                                        &avx512vnni_traits, &portable_traits};

}  // namespace armrun
