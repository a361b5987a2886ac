#include "pool.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>

#include "cpu.h"
#include "internal.h"
#include "platform.h"

namespace armrun {
namespace {

// Waking a worker takes tens of microseconds, so it stays up across a serial stage and across the
// gap between two runs. It yields meanwhile, in case a thread with work to do wants its core.
constexpr int64_t kAwakeNs = 1'000'000;
constexpr int kSpinsPerYield = 256;

std::atomic<int> forks{0};

bool has_tasks(uint64_t range) { return uint32_t(range) < range >> 32; }

}  // namespace

Pool::Pool(int threads) : threads_(threads), generation_(forks), shares_(new Share[threads]) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  Topology all;
  armrun_topology(&all);
  const bool is_mixed = all.fast < all.count;
  fast_threads_ = is_mixed ? std::min(threads, all.fast) : threads;
  std::vector<int> big, little;
  for (int i = 0; is_mixed && i < all.count; ++i) {
    (i < all.fast ? big : little).push_back(all.cores[i].cpu);
  }
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back(&Pool::serve, this, thread, thread < fast_threads_ ? big : little);
    }
  } catch (const std::system_error&) {
    // The threads that did start steal the shares of those that could not.
  }
}

Pool::~Pool() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

bool Pool::is_alive() const { return generation_ == forks; }

void Pool::run(Work work, void* context, int tasks, int little_tasks) {
  if (work_ != work || context_ != context) work_ = work, context_ = context;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const int slow_threads = threads_ - fast_threads_;
  const int fast_tasks = slow_threads ? tasks - little_tasks : tasks;
  const auto edge = [&](uint64_t i) {
    if (int(i) <= fast_threads_) return (i * fast_tasks + fast_threads_ - 1) / fast_threads_;
    return fast_tasks + (i - fast_threads_) * little_tasks / slow_threads;
  };
  for (int thread = threads_ - 1; thread >= 0; --thread) {
    shares_[thread].range.store(edge(thread) | edge(thread + 1) << 32, std::memory_order_release);
  }
  // A worker that falls asleep just now misses this stage, and the next one wakes it.
  if (sleepers_.load(std::memory_order_relaxed)) wake_.notify_all();
  drain(0);
  for (int spins = 1; unfinished_.load(std::memory_order_acquire); ++spins) {
    spins % kSpinsPerYield ? relax() : std::this_thread::yield();
  }
}

// A task of the stage that is running now, or -1.
int Pool::claim(int owner, bool from_front) {
  std::atomic<uint64_t>& range = shares_[owner].range;
  for (uint64_t seen = range.load(std::memory_order_relaxed); has_tasks(seen);) {
    const uint64_t rest = from_front ? seen + 1 : seen - (uint64_t{1} << 32);
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
      return from_front ? uint32_t(seen) : rest >> 32;
    }
  }
  return -1;
}

void Pool::drain(int thread) {
  int done = 0;
  for (int i = 0; i < (thread < fast_threads_ ? threads_ : 1); ++i) {
    const int owner = (thread + i) % threads_;
    for (int task; (task = claim(owner, i == 0)) >= 0; ++done) work_(context_, task, thread);
    if (thread && !done) return;  // its share is gone, so the stage is nearly over
  }
  unfinished_.fetch_sub(done, std::memory_order_release);
}

void Pool::await(int thread) {
  const int64_t deadline = now_ns() + kAwakeNs;
  for (int spins = 1; !has_tasks(shares_[thread].range.load(std::memory_order_relaxed)); ++spins) {
    relax();
    if (spins % kSpinsPerYield) continue;
    if (stopping_ || now_ns() > deadline) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      // A plain wait would tie a wheel to a newer libstdc++.
      if (!stopping_) wake_.wait_for(lock, std::chrono::hours(1));
      --sleepers_;
      return;
    }
    std::this_thread::yield();
  }
}

void Pool::serve(int thread, const std::vector<int>& cpus) {
  if (!cpus.empty()) keep_thread_on(cpus);
  FlushSubnormals flush;
  while (!stopping_) {
    await(thread);
    drain(thread);
  }
}

}  // namespace armrun
