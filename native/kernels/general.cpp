// The kernels that need no dot products, built once for each vector width.
#include "kernel.h"

namespace armrun {

extern const Entry AR_EXPORTED(general)[] = {
    {nullptr, nullptr},
};

}  // namespace armrun
