// The little that the runtime needs from the processor and the clock.
#pragma once

#include <stdint.h>

#include <chrono>

namespace armrun {

// The clock of Python's time.perf_counter_ns.
inline int64_t now_ns() {
  const auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(elapsed).count();
}

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif __ARM_ARCH >= 7
  asm volatile("yield");
#endif
}

// Treats subnormal floats as zero while it lives, as LiteRT does. Some cores take a hundred cycles
// over each.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(read()) { write(saved_ | kBits); }
  ~FlushSubnormals() { write(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kBits = 0x8040;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t value) { __builtin_ia32_ldmxcsr(value); }
#elif defined(__aarch64__)
  static constexpr uint64_t kBits = 1 << 24;
  static uint64_t read() {
    uint64_t value;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void write(uint64_t value) { asm volatile("msr fpcr, %0" : : "r"(value)); }
#elif defined(__ARM_FP)
  static constexpr uint64_t kBits = 1 << 24;
  static uint64_t read() { return __builtin_arm_get_fpscr(); }
  static void write(uint64_t value) { __builtin_arm_set_fpscr(value); }
#else
  static constexpr uint64_t kBits = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
  const uint64_t saved_;
};

}  // namespace armrun
