// Threads that help the caller through one stage's tasks.
//
// Each thread starts on its own share, in order, so that from layer to layer it keeps the rows that
// are in its cache. Then it steals from the far end of the others' shares. The caller waits only
// for tasks that have been claimed, so a slow, sleeping or absent worker costs little.
//
// On big and little cores, the workers stay on the big ones as far as those go. The others get only
// the tasks that were cut small for them, and steal none, so that no stage waits for a little core.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace armrun {

class Pool {
 public:
  using Work = void (*)(void* context, int task, int thread);

  explicit Pool(int threads);
  ~Pool();

  // Returns when every task is done. The caller is thread 0.
  void run(Work work, void* context, int tasks, int little_tasks);

  // False in a forked child, where the workers are gone and the locks may be held for good.
  bool is_alive() const;

 private:
  struct alignas(128) Share {
    std::atomic<uint64_t> range{0};  // the next task, and above it the end
  };

  int claim(int owner, bool from_front);
  void drain(int thread);
  void serve(int thread, const std::vector<int>& cpus);
  void await(int thread);

  const int threads_;
  const int generation_;
  int fast_threads_;  // the first so many are on big cores
  std::unique_ptr<Share[]> shares_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(128) Work work_ = nullptr;  // read only by a thread that holds a task
  void* context_ = nullptr;
  alignas(128) std::atomic<int> unfinished_{0};
};

}  // namespace armrun
