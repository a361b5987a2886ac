// The kernels of `--precision bf16`. Tensors stay float32, and are rounded as they are staged.
#include "conv.h"
#include "dot_bfloats.h"
#include "peak.h"

namespace armrun {
namespace {

struct Bf16Format : BfloatProduct, FloatFormat {
  static constexpr int kInputBytes = 4, kStagedBytes = 2, kRun = kDepth, kPartBytes = 0;
};

}  // namespace

extern const Entry AR_EXPORTED(bfloats)[] = {
    {"conv_bf16", erased<Conv, conv<Bf16Format>>},
    {"peak_bf16", erased<Peak, peak_products<Bf16Format>>},
    {nullptr, nullptr},
};

static_assert(describes<Bf16Format>(AR_EXPORTED(traits).bf16));

}  // namespace armrun
