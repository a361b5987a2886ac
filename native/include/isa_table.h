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

// What several instruction sets share. The numbers are of vectors in a tile.
constexpr GemmTraits kF32x2 = {2, 1, 1, 4, false}, kF32x4 = {4, 1, 1, 4, false};
constexpr GemmTraits kF16x4 = {4, 1, 1, 2, false}, kDotsx4 = {4, 4, 4, 1, false};
constexpr GemmTraits kPairsx2 = {2, 2, 2, 2, false}, kPairsx4 = {4, 2, 2, 2, false};

constexpr Traits neon_traits = {"neon", 4, false, true, kF32x4, {4, 4, 2, 1, true}, {}, {}};
constexpr Traits dotprod_traits = {"dotprod", 4, false, true, kF32x4, kDotsx4, kF16x4, {}};
constexpr Traits i8mm_traits = {
    "i8mm", 4, false, true, kF32x4, {4, 8, 8, 1, false}, kF16x4, {4, 4, 4, 2, false}};
constexpr Traits avx2_traits = {"avx2", 8, true, false, kF32x2, kPairsx2, {}, {}};
constexpr Traits avxvnni_traits = {"avxvnni", 8, true, false, kF32x2, {2, 4, 4, 1, false}, {}, {}};
constexpr Traits avx512_traits = {"avx512", 16, true, false, kF32x4, kPairsx4, {}, {}};
constexpr Traits avx512vnni_traits = {"avx512vnni", 16, true, false, kF32x4, kDotsx4, {}, kPairsx4};
constexpr Traits portable_traits = {"portable", 4, kHostBytesAreUnsigned, false, kF32x2, kPairsx2,
                                    {},         {}};

constexpr const Traits* kAllTraits[] = {&neon_traits,       &dotprod_traits, &i8mm_traits,
                                        &avx2_traits,       &avxvnni_traits, &avx512_traits,
                                        &avx512vnni_traits, &portable_traits};

}  // namespace armrun
