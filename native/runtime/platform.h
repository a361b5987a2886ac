// What the C library asks of the operating system.
#pragma once

#include <stddef.h>

#include <memory>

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

int usable_cores();

}  // namespace armrun
