// A QEMU plug-in that counts how often each basic block of AArch64 code runs, on one thread.
//
// Each getppid() of the guest replaces the file that $BLOCKS_FILE names with the counts since the
// call before. A record is a 64-bit count, a 64-bit number of instructions, and their 32-bit words.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian has no header for the interface. This is its version 1, which QEMU 7.2 has.
int qemu_plugin_version = 1;
struct Translation;
struct Instruction;
size_t qemu_plugin_tb_n_insns(const struct Translation*);
struct Instruction* qemu_plugin_tb_get_insn(const struct Translation*, size_t);
const void* qemu_plugin_insn_data(const struct Instruction*);
void qemu_plugin_register_vcpu_tb_exec_inline(struct Translation*, int, void*, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct Translation*));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t));

#ifndef GETPPID
#define GETPPID 173  // 32-bit Arm has another number
#endif
enum { kGetppid = GETPPID, kInlineAdd = 0, kMostWords = 1 << 26 };

// The records, end to end. QEMU keeps the address of each count, so they must never move.
static uint64_t records[kMostWords];
static size_t used;

static size_t record_words(uint64_t instructions) { return 2 + (instructions + 1) / 2; }

static void translated(uint64_t plugin, struct Translation* block) {
  uint64_t* record = records + used;
  const size_t length = qemu_plugin_tb_n_insns(block);
  if ((used += record_words(length)) > kMostWords) abort();
  record[1] = length;
  for (size_t at = 0; at < length; ++at) {
    memcpy((char*)(record + 2) + 4 * at, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(block, at)),
           4);
  }
  qemu_plugin_register_vcpu_tb_exec_inline(block, kInlineAdd, record, 1);
}

static void called(uint64_t plugin, unsigned cpu, int64_t number) {
  if (number != kGetppid) return;
  FILE* file = fopen(getenv("BLOCKS_FILE"), "wb");
  if (!file) abort();
  for (uint64_t* record = records; record < records + used; record += record_words(record[1])) {
    if (record[0]) fwrite(record, 16 + 4 * record[1], 1, file);
    record[0] = 0;
  }
  if (fclose(file)) abort();
}

int qemu_plugin_install(uint64_t plugin, const void* about, int count, char** arguments) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
  qemu_plugin_register_vcpu_syscall_cb(plugin, called);
  return 0;
}
