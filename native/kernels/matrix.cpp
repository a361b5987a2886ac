// The kernels that are made of dot products, built once for each ISA.
#include "conv.h"
#include "depthwise.h"
#include "depthwise_float.h"
#include "peak.h"
#include "winograd.h"

namespace armrun {

extern const Entry AR_EXPORTED(matrix)[] = {
    {"conv_f32", erased<Conv, conv<F32Format>>},
    {"conv_i8", erased<Conv, conv<I8Format>>},
    {"depthwise_f32", erased<Depthwise, depthwise_floats<F32>>},
    {"depthwise_i8", erased<Depthwise, depthwise_bytes>},
    {"winograd_f32", erased<Winograd, winograd>},
    {"move_rows", erased<Move, move_rows>},
    {"peak_f32", erased<Peak, peak_products<F32Format>>},
    {"peak_i8", erased<Peak, peak_products<I8Format>>},
    {"peak_reads", erased<Peak, peak_reads>},
    {nullptr, nullptr},
};

constexpr Traits kTraits = AR_EXPORTED(traits);
static_assert(kTraits.lanes == kLanes && kTraits.unsigned_bytes == (Byte(-1) > 0) &&
              kTraits.avoids_conversions == kAvoidsConversions);
static_assert(describes<F32Format>(kTraits.f32) && describes<I8Format>(kTraits.i8));

}  // namespace armrun
