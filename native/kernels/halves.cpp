// The kernels of `--precision fp16`, whose tensors, weights and sums are float16.
#include "dot_halves.h"
// The kernels come after the overloads that they use.
#include "conv.h"
#include "depthwise_float.h"
#include "peak.h"
#include "pool.h"

namespace armrun {
namespace {

// A sum of n halves is off by about sqrt(n) / 2 roundings. Parts of 512 cost 2% (modelled).
template <int PartBytes>
struct F16Format : HalfProduct, FloatFormat {
  static constexpr int kInputBytes = 2, kStagedBytes = 2, kRun = 1, kPartBytes = PartBytes;
};

void conv_halves(const Conv& p, Frame& frame, Window window) {
  const bool is_long = int64_t{p.run_count} * p.run_bytes > 1024;
  (is_long ? conv<F16Format<1024>> : conv<F16Format<0>>)(p, frame, window);
}

}  // namespace

extern const Entry AR_EXPORTED(halves)[] = {
    {"conv_f16", erased<Conv, conv_halves>},
    {"depthwise_f16", erased<Depthwise, depthwise_floats<F16>>},
    {"pool_f16", erased<PoolParams, pool_with<kReduceMax, float16_t>>},
    {"peak_f16", erased<Peak, peak_products<F16Format<0>>>},
    {nullptr, nullptr},
};

static_assert(describes<F16Format<0>>(AR_EXPORTED(traits).f16));

}  // namespace armrun
