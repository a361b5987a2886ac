// What armrun asks of the operating system. No other file has a call that only some systems have.
#pragma once

#include <stddef.h>

#include <memory>
#include <string>
#include <vector>

namespace armrun {

// Memory that is unmapped with its last owner. It starts on a page.
struct Mapping {
  std::shared_ptr<char> start;
  size_t bytes = 0;
};

// Both throw std::system_error. Many zeros come in huge pages, where the system has them.
Mapping map_file(const char* path);
Mapping map_zeros(size_t bytes);

// Lets the system drop a part of a mapped file from this process. It is read again if touched.
void drop_pages(const char* start, size_t bytes);

// The calling thread's affinity mask, which is never empty. A system may ignore a new one.
std::vector<int> allowed_cpus();
void keep_thread_on(const std::vector<int>& cpus);

// Names with a space after each.
std::string arm_features();

}  // namespace armrun
