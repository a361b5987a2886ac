// Finds out what this CPU has, and hands out the kernels that it can run.
#include <cstring>
#include <string>
#include <vector>

#include "internal.h"
#include "isa_table.h"
#include "kernel.h"
#include "platform.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#if defined(AR_HAS_AVXVNNI)
#define AR_AVXVNNI(ISA) ISA(avxvnni, avx2, "avx2", "fma", "bmi2", "avxvnni")
#else
#define AR_AVXVNNI(ISA)
#endif

// ISA(name, whose kernels it shares but for the products, the features that it needs), best first.
#if defined(__x86_64__)
#define AR_ISAS(ISA)                                                                   \
  ISA(avx512vnni, avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni") \
  ISA(avx512, avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl")                   \
  AR_AVXVNNI(ISA)                                                                      \
  ISA(avx2, avx2, "avx2", "fma", "bmi2")
#elif defined(__aarch64__)
#define AR_ISAS(ISA)                 \
  ISA(i8mm, neon, "dotprod", "i8mm") \
  ISA(dotprod, neon, "dotprod")      \
  ISA(neon, neon, "neon")
#elif defined(__arm__)
#define AR_ISAS(ISA) ISA(neon, neon, "neon")
#else
#define AR_ISAS(ISA)
#endif

namespace armrun {

#define AR_DECLARE(name, shared, ...)                                                             \
  extern const Entry name##_matrix[], name##_blocks[], shared##_tensor[], shared##_transformer[], \
      shared##_vision[];
AR_ISAS(AR_DECLARE)
AR_DECLARE(portable, portable, )
extern const Entry dotprod_halves[], i8mm_bfloats[], avx512vnni_bfloats[];

namespace {

struct Isa {
  const char* name;
  std::vector<const Entry*> tables;
  std::vector<const char*> needs;
};

// The kernels of a reduced precision, which only some CPUs of an instruction set have.
struct Extension {
  const char *isa, *need;
  const Entry* table;
};

const std::initializer_list<Extension> kExtensions = {
#if defined(__x86_64__)
    {"avx512vnni", "bf16", avx512vnni_bfloats}
#elif defined(__aarch64__)
    {"dotprod", "fp16", dotprod_halves},
    {"i8mm", "fp16", dotprod_halves},
    {"i8mm", "bf16", i8mm_bfloats}
#endif
};

bool has_feature(std::string name) { return strstr(armrun_features(), (name + " ").c_str()); }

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
  unsigned eax, ebx, ecx, edx;  // clang before 19 has no name for this one
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax >> 4 & 1) found += "avxvnni ";
  if (__builtin_cpu_supports("avx512bf16")) found += "bf16 ";
#else
  found = arm_features();
#endif
  return found;
}

const std::vector<Isa>& isas() {
  static const std::vector<Isa> usable = [] {
#define AR_DESCRIBE(name, shared, ...)                                                     \
  {#name,                                                                                  \
   {name##_matrix, name##_blocks, shared##_tensor, shared##_transformer, shared##_vision}, \
   {__VA_ARGS__}},
    const Isa built[] = {AR_ISAS(AR_DESCRIBE) AR_DESCRIBE(portable, portable, )};
    std::vector<Isa> kept;
    for (Isa isa : built) {
      bool runs = true;
      for (const char* need : isa.needs) runs &= has_feature(need);
      for (const Extension& more : kExtensions) {
        if (!strcmp(more.isa, isa.name) && has_feature(more.need)) isa.tables.push_back(more.table);
      }
      if (runs) kept.push_back(isa);
    }
    return kept;
  }();
  return usable;
}

const Isa* find(const char* name) {
  for (const Isa& isa : isas()) {
    if (!strcmp(isa.name, name)) return &isa;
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

const char* armrun_layout() { return AR_LAYOUT; }

const char* armrun_features() {
  static const std::string features = armrun::detect_features();
  return features.c_str();
}

const char* armrun_isas() {
  static const std::string names = [] {
    std::string joined;
    for (const auto& isa : armrun::isas()) joined += std::string(isa.name) + " ";
    return joined;
  }();
  return names.c_str();
}

const Traits* armrun_traits(const char* isa) {
  for (const Traits* traits : armrun::kAllTraits) {
    if (!strcmp(traits->name, isa)) return traits;
  }
  return nullptr;
}

void* armrun_kernel(const char* isa, const char* name) {
  const auto* found = armrun::find(isa);
  if (!found) return nullptr;
  for (const armrun::Entry* entry : found->tables) {
    for (; entry->name; ++entry) {
      if (!strcmp(entry->name, name)) return reinterpret_cast<void*>(entry->kernel);
    }
  }
  return nullptr;
}
