// The kernels that are made of dot products, built once for each level.
#include "conv.h"
#include "depthwise.h"
#include "depthwise_float.h"
#include "peak.h"
#include "winograd.h"

namespace armrun {

extern const Entry AR_EXPORTED(matrix)[] = {
    {"conv_f32", erased<Conv, conv<FloatProduct>>},
    {"conv_i8", erased<Conv, conv<ByteProduct>>},
    {"depthwise_f32", erased<Depthwise, depthwise_floats>},
    {"depthwise_i8", erased<Depthwise, depthwise_bytes>},
    {"winograd_f32", erased<Winograd, winograd>},
    {"move_rows", erased<Move, move_rows>},
    {"peak_f32", erased<Peak, peak_products<FloatProduct>>},
    {"peak_i8", erased<Peak, peak_products<ByteProduct>>},
    {"peak_reads", erased<Peak, peak_reads>},
    {nullptr, nullptr},
};

extern const Traits AR_EXPORTED(traits) = {
    kLanes,       kTileVectors, ByteProduct::kDepth, ByteProduct::kRun,
    kWidensBytes, Byte(-1) > 0, kPairsOverflow,      kAvoidsConversions,
};

}  // namespace armrun
