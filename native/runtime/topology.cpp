// Reads the topology from /proc and /sys, or from copies of them under ARMRUN_SYSTEM_ROOT. Where a
// file is missing, the cores are alike and there is no quota.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

#include "internal.h"
#include "platform.h"

namespace {

const char* made_up_root() { return getenv("ARMRUN_SYSTEM_ROOT"); }

std::ifstream file(const std::string& path) {
  return std::ifstream((made_up_root() ? made_up_root() : "") + path);
}

std::vector<int> cpus() {
  std::vector<int> listed;
  std::ifstream status = made_up_root() ? file("/proc/self/status") : std::ifstream();
  for (std::string word; status >> word && word != "Cpus_allowed_list:";) continue;
  for (int first, last; status >> first; status.ignore()) {  // such as 0,4-7
    if (last = first; status.peek() == '-') status.ignore() >> last;
    while (first <= last) listed.push_back(first++);
  }
  return listed.empty() ? armrun::allowed_cpus() : listed;
}

// A quota binds the groups below it too, and a container sees only the lower part of its path.
int within_quota(int cores, std::string group) {
  for (;; group.erase(group.rfind('/'))) {
    const std::string v1 = "/sys/fs/cgroup/cpu" + group + "/cpu.cfs_";
    int64_t quota, period;
    if (file("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period ||
        (file(v1 + "quota_us") >> quota && file(v1 + "period_us") >> period)) {
      // Rounded down: spinning threads that outrun the quota are stopped for a whole period.
      if (quota > 0 && period > 0) cores = std::clamp<int64_t>(quota / period, 1, cores);
    }
    if (group.find('/') == std::string::npos) return cores;
  }
}

// A line is number:controllers:path. In version 2 of cgroups the controllers are empty.
std::string own_cgroup() {
  std::ifstream lines = file("/proc/self/cgroup");
  std::string number, controllers, path, unified;
  while (getline(lines, number, ':') && getline(lines, controllers, ':') && getline(lines, path)) {
    if (("," + controllers + ",").find(",cpu,") != std::string::npos) return path;
    if (controllers.empty()) unified = path;
  }
  return unified;
}

}  // namespace

void armrun_topology(Topology* found) {
  Core *first = found->cores, *end = first;
  for (int cpu : cpus()) {
    if (end == std::end(found->cores)) break;
    *end = {cpu, 1024};
    file("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cpu_capacity") >> end++->capacity;
  }
  std::sort(first, end, [](Core a, Core b) {
    return a.capacity != b.capacity ? a.capacity > b.capacity : a.cpu < b.cpu;
  });
  // A little core is about as slow as the slowest, and well behind the fastest. So the middle
  // cluster of three is fast, and so is a twin of the big one with a lower clock.
  const int little = std::min(end[-1].capacity * 5 / 4, first->capacity * 2 / 3);
  found->count = end - first;
  found->fast =
      std::max<int>(std::count_if(first, end, [=](Core c) { return c.capacity > little; }), 1);
  found->usable = within_quota(found->count, own_cgroup());
}
