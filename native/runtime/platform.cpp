#include "platform.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

namespace armrun {
namespace {

[[noreturn]] void fail(int code) { throw std::system_error(code, std::generic_category()); }

Mapping map(size_t bytes, int protection, int flags, int file) {
  if (!bytes) return {};
  void* start = mmap(nullptr, bytes, protection, flags, file, 0);
  if (start == MAP_FAILED) fail(errno);
  return {{static_cast<char*>(start), [bytes](char* own) { munmap(own, bytes); }}, bytes};
}

}  // namespace

Mapping map_file(const char* path) {
  // Without O_NONBLOCK, a pipe that has no writer would hold the caller for ever.
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail(errno);
  const std::unique_ptr<const int, void (*)(const int*)> closer(&file, [](auto f) { close(*f); });
  struct stat facts;
  if (fstat(file, &facts)) fail(errno);
  if (!S_ISREG(facts.st_mode)) fail(S_ISDIR(facts.st_mode) ? EISDIR : ESPIPE);
  return map(facts.st_size, PROT_READ, MAP_PRIVATE, file);
}

Mapping map_zeros(size_t bytes) {
  const Mapping zeros = map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
#if defined(MADV_HUGEPAGE)
  if (bytes) madvise(zeros.start.get(), bytes, MADV_HUGEPAGE);
#endif
  return zeros;
}

void drop_pages(const char* start, size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE), skip = -reinterpret_cast<uintptr_t>(start) % page;
  if (bytes < skip + page) return;
  madvise(const_cast<char*>(start) + skip, (bytes - skip) / page * page, MADV_DONTNEED);
}

std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
#if defined(__linux__)
  cpu_set_t mask;
  if (!sched_getaffinity(0, sizeof mask, &mask)) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
    }
    return cpus;
  }
#endif
  do cpus.push_back(cpus.size());
  while (cpus.size() < std::thread::hardware_concurrency());
  return cpus;
}

void keep_thread_on([[maybe_unused]] const std::vector<int>& cpus) {
#if defined(__linux__)
  cpu_set_t mask = {};
  for (int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
#endif
}

std::string arm_features() {
  std::string found;
#if defined(__aarch64__) && defined(__APPLE__)
  const auto has = [](const char* key) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(key, &value, &size, nullptr, 0) == 0 && value;
  };
  found = "neon ";
  if (has("hw.optional.arm.FEAT_DotProd")) found += "dotprod ";
  if (has("hw.optional.arm.FEAT_I8MM")) found += "i8mm ";
  if (has("hw.optional.arm.FEAT_FP16")) found += "fp16 ";
  if (has("hw.optional.arm.FEAT_BF16")) found += "bf16 ";
#elif defined(__aarch64__)
  // HWCAP_ASIMDDP, _ASIMDHP, HWCAP2_I8MM and _BF16, which older C libraries do not name.
  found = "neon ";
  if (getauxval(AT_HWCAP) >> 20 & 1) found += "dotprod ";
  if (getauxval(AT_HWCAP) >> 10 & 1) found += "fp16 ";
  if (getauxval(AT_HWCAP2) >> 13 & 1) found += "i8mm ";
  if (getauxval(AT_HWCAP2) >> 14 & 1) found += "bf16 ";
#elif defined(__arm__)
  // HWCAP_NEON and HWCAP_VFPv4, which brings the fused multiply-add: the Cortex-A7 and later.
  if (getauxval(AT_HWCAP) >> 12 & getauxval(AT_HWCAP) >> 16 & 1) found = "neon ";
#endif
  return found;
}

}  // namespace armrun
