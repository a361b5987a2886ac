// Makes a program's image ready to run, wherever it and its constants lie.
#include <cstring>

#include "internal.h"

namespace {

constexpr int kOffsetBits = 40;

}  // namespace

const char* armrun_link(Program* image, char** slots) {
  char* const start = slots[kImage] = reinterpret_cast<char*>(image);
  // The image has room for the kernels' addresses just before their names.
  auto* kernels = reinterpret_cast<uint64_t*>(start + image->kernel_names) - image->kernel_count;
  const char* isa = start + image->kernel_names;
  for (int64_t i = 0; i < image->kernel_count; ++i) {
    const char* name = isa + strlen(isa) + 1;
    if (!(kernels[i] = reinterpret_cast<uintptr_t>(armrun_kernel(isa, name)))) return name;
    isa = name + strlen(name) + 1;
  }
  const auto* places = reinterpret_cast<const int64_t*>(start + image->relocations);
  for (int64_t i = 0; i < image->relocation_count; ++i) {
    uint64_t& pointer = *reinterpret_cast<uint64_t*>(start + places[i]);
    const uint64_t slot = pointer >> kOffsetBits, offset = pointer - (slot << kOffsetBits);
    pointer =
        slot == kKernels ? kernels[offset] : reinterpret_cast<uintptr_t>(slots[slot]) + offset;
  }
  return nullptr;
}
