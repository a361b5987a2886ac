// Finds out what this CPU has, and hands out the kernels that it can run.
#include <algorithm>
#include <cstring>
#include <string>

#include "internal.h"
#include "isa_table.h"
#include "kernel.h"
#include "platform.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace armrun {

// CMake lists the families of kernels that it has built for each instruction set.
#define AR_TABLE(isa, family) extern const Entry isa##_##family[];
#include "tables.inc"
#undef AR_TABLE

namespace {

#define AR_TABLE(isa, family) {#isa, #family, isa##_##family},
constexpr struct {
  std::string_view isa, family;
  const Entry* entries;
} kTables[] = {
#include "tables.inc"
};

// Best first. Each needs the features of its base too, and takes from it the kernels that it lacks.
constexpr struct {
  std::string_view name, base, needs[4];
} kIsas[] = {{"avx512vnni", "avx512", {"avx512vnni"}},
             {"avx512", "", {"avx512f", "avx512bw", "avx512dq", "avx512vl"}},
             {"avxvnni", "avx2", {"avxvnni"}},
             {"avx2", "", {"avx2", "fma", "bmi2"}},
             {"i8mm", "dotprod", {"i8mm"}},
             {"dotprod", "neon", {"dotprod"}},
             {"neon", "", {"neon"}},
             {"portable", "", {}}};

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

bool has(std::string_view feature) {
  return feature.empty() || strstr(armrun_features(), (std::string(feature) + " ").c_str());
}

// Null unless this build has the kernel and this CPU runs it.
Kernel find(std::string_view isa, const char* name) {
  std::string_view base;
  for (const auto& each : kIsas) {
    if (each.name != isa) continue;
    base = each.base;
    if (!std::all_of(each.needs, std::end(each.needs), has)) return nullptr;
  }
  for (const auto& [own, family, entries] : kTables) {
    // Only some CPUs of an instruction set have its reduced precisions.
    if (own != isa || !has(family == "halves" ? "fp16" : family == "bfloats" ? "bf16" : ""))
      continue;
    for (const Entry* entry = entries; entry->name; ++entry) {
      if (!strcmp(entry->name, name)) return entry->kernel;
    }
  }
  return base.empty() ? nullptr : find(base, name);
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
    for (const auto& [isa, base, needs] : armrun::kIsas) {
      // One that runs has products of its own, beside the other kernels of its base.
      const auto own = armrun::find(isa, "conv_i8");
      if (own && own != armrun::find(base, "conv_i8") && armrun::find(isa, "map"))
        joined += std::string(isa) + " ";
    }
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
  return reinterpret_cast<void*>(armrun::find(isa, name));
}
