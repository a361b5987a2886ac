#include "platform.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <thread>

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

int usable_cores() {
#if defined(__linux__)
  cpu_set_t mask;
  if (!sched_getaffinity(0, sizeof mask, &mask)) return CPU_COUNT(&mask);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

}  // namespace armrun
