// The float kernels of transformers, built once for each vector width.
#include "attention.h"
#include "norm.h"

namespace armrun {

extern const Entry AR_EXPORTED(transformer)[] = {
    {"attention", erased<AttentionParams, attention>},
    {"mask_tiles", erased<MaskTilesParams, mask_tiles>},
    {"norm", erased<NormParams, norm>},
    {nullptr, nullptr},
};

}  // namespace armrun
