#include "kernel.h"
namespace armrun {
extern const Entry AR_EXPORTED(matrix)[] = {{nullptr, nullptr}};
extern const Traits AR_EXPORTED(traits) = {};
}
