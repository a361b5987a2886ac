// Finds out what this CPU has, and hands out the kernels that it can run.
#include <cstring>
#include <string>
#include <vector>

#include "armrun.h"
#include "kernel.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

// LEVEL(name, whose general kernels it shares, the features that it needs), best first.
#if defined(__x86_64__)
#define AR_LEVELS(LEVEL)                                                                 \
  LEVEL(avx512vnni, avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni") \
  LEVEL(avx512, avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl")                   \
  LEVEL(avx2, avx2, "avx2", "fma", "bmi2")
#elif defined(__aarch64__)
#define AR_LEVELS(LEVEL)               \
  LEVEL(i8mm, neon, "dotprod", "i8mm") \
  LEVEL(dotprod, neon, "dotprod")      \
  LEVEL(neon, neon, "neon")
#else
#define AR_LEVELS(LEVEL)
#endif

namespace armrun {

#define AR_DECLARE(name, shared, ...)                     \
  extern const Entry name##_matrix[], shared##_general[]; \
  extern const Traits name##_traits;
AR_LEVELS(AR_DECLARE)
AR_DECLARE(portable, portable, )

namespace {

struct Level {
  const char* name;
  const Traits* traits;
  const Entry* tables[2];
  std::vector<const char*> needs;
};

std::string detect_features() {
  std::string found;
#if defined(__x86_64__)
// F16C comes with every CPU that has AVX2, and older compilers cannot ask for it.
#define AR_PROBE(name) found += __builtin_cpu_supports(name) ? name " " : "";
  AR_PROBE("avx2")
  AR_PROBE("fma")
  AR_PROBE("bmi2")
  AR_PROBE("avx512f")
  AR_PROBE("avx512bw")
  AR_PROBE("avx512dq")
  AR_PROBE("avx512vl")
  AR_PROBE("avx512vnni")
#elif defined(__aarch64__) && defined(__APPLE__)
  const auto has = [](const char* key) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(key, &value, &size, nullptr, 0) == 0 && value;
  };
  found = "neon ";
  if (has("hw.optional.arm.FEAT_DotProd")) found += "dotprod ";
  if (has("hw.optional.arm.FEAT_I8MM")) found += "i8mm ";
#elif defined(__aarch64__)
  // HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
  found = "neon ";
  if (getauxval(AT_HWCAP) >> 20 & 1) found += "dotprod ";
  if (getauxval(AT_HWCAP2) >> 13 & 1) found += "i8mm ";
#endif
  return found;
}

const std::vector<Level>& levels() {
  static const std::vector<Level> usable = [] {
#define AR_DESCRIBE(name, shared, ...) \
  {#name, &name##_traits, {name##_matrix, shared##_general}, {__VA_ARGS__}},
    const Level built[] = {AR_LEVELS(AR_DESCRIBE) AR_DESCRIBE(portable, portable, )};
    std::vector<Level> kept;
    for (const Level& level : built) {
      bool runs = true;
      for (std::string need : level.needs)
        runs &= !!strstr(armrun_features(), (need + " ").c_str());
      if (runs) kept.push_back(level);
    }
    return kept;
  }();
  return usable;
}

const Level* find(const char* name) {
  for (const Level& level : levels()) {
    if (!strcmp(level.name, name)) return &level;
  }
  return nullptr;
}

}  // namespace
}  // namespace armrun

const char* armrun_declarations() {
  return
#include "declarations.inc"
      ;
}

const char* armrun_features() {
  static const std::string features = armrun::detect_features();
  return features.c_str();
}

const char* armrun_levels() {
  static const std::string names = [] {
    std::string joined;
    for (const auto& level : armrun::levels()) joined += std::string(level.name) + " ";
    return joined;
  }();
  return names.c_str();
}

const Traits* armrun_traits(const char* level) {
  const auto* found = armrun::find(level);
  return found ? found->traits : nullptr;
}

void* armrun_kernel(const char* level, const char* name) {
  const auto* found = armrun::find(level);
  if (!found) return nullptr;
  for (const armrun::Entry* entry : found->tables) {
    for (; entry->name; ++entry) {
      if (!strcmp(entry->name, name)) return reinterpret_cast<void*>(entry->kernel);
    }
  }
  return nullptr;
}
