/* Takes the C library through all of armrun.h, on the model of `two_signatures` and a gather. */
#include <armrun.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  if (!(condition)) return printf("line %d: %s (%s)\n", __LINE__, #condition, armrun_error()), 1
#define FAILS(call, words) CHECK((call) && strstr(armrun_error(), words))

/* A run must allocate nothing. The sanitizers bring their own allocator. */
static int allocations;
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
void* __libc_malloc(size_t);
void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
#endif

static int signatures_and_state(armrun_network* network) {
  const float x[3] = {1, 2, 3}, rows[6] = {1, 1, 1, 2, 2, 2};
  float first[3], totals[2][3], scaled[6];
  const void* inputs[] = {x};
  void* outputs[] = {totals[0], totals[1]};
  CHECK(armrun_state_count(network) == 1 && armrun_state(network, 0)->bytes == sizeof first);
  float* state = armrun_state_data(network, 0);
  memcpy(first, state, sizeof first);

  CHECK(armrun_entry_count(network) == 4 && !strcmp(armrun_entry_signature(network, 0), ""));
  CHECK(!armrun_select_signature(network, "add"));
  const armrun_tensor* tensor = armrun_input(network, 0);
  CHECK(!strcmp(tensor->name, "x") && tensor->type == ARMRUN_FLOAT32 && tensor->scale == 0);
  CHECK(tensor->rank == 1 && tensor->shape[0] == 3 && armrun_output_count(network) == 2);
  CHECK(!armrun_invoke(network, inputs, outputs));
  CHECK(totals[0][2] == first[2] && totals[1][2] == first[2] + 3 && state[2] == totals[1][2]);

  armrun_network* clone = armrun_clone(network);
  CHECK(clone && !memcmp(armrun_state_data(clone, 0), first, sizeof first));
  armrun_close(clone);

  CHECK(!armrun_select_entry(network, 3) && !strcmp(armrun_entry_signature(network, 3), "scale"));
  CHECK(armrun_input(network, 0)->shape[0] == 2);
  inputs[0] = rows, outputs[0] = scaled, state[0] = 21;
  CHECK(!armrun_profile(network, inputs, outputs) && scaled[3] == 42);
  const armrun_layer* layer = armrun_layer_at(network, armrun_layer_count(network) - 1);
  CHECK(!strcmp(layer->kind, "MUL") && layer->busy_ns > 0);
  armrun_reset(network);
  CHECK(!memcmp(state, first, sizeof first));

  FAILS(armrun_select_signature(network, "other"), "no signature 'other'");
  FAILS(armrun_select_entry(network, 4), "no entry 4");
  FAILS(!armrun_input(network, -1), "no input -1");
  FAILS(!armrun_output(network, 1), "no output 1");
  CHECK(armrun_updated_input(network, 0) == -1);
  FAILS(armrun_invoke(network, inputs, NULL), "'scaled' is NULL");
  FAILS(armrun_invoke(NULL, inputs, outputs), "network is NULL");
  armrun_close(network);
  return 0;
}

static int gather(const char* path) {
  FAILS(!armrun_open(path, -1), "threads must be");
  armrun_network* network = armrun_open(path, 2);
  CHECK(network);
  int32_t index = 4;
  void* outputs[] = {malloc(armrun_output(network, 0)->bytes)};
  const void* inputs[] = {&index};
  FAILS(armrun_invoke(network, inputs, outputs), "layer 0 (GATHER): an index is out of range");
  const int before = allocations;
  index = 3;
  CHECK(!armrun_invoke(network, inputs, outputs) && !armrun_profile(network, inputs, outputs));
  CHECK(allocations == before);
  free(outputs[0]);
  armrun_close(network);
  armrun_close(NULL);
  return 0;
}

int main(int argc, char** argv) {
  static char memory[1 << 20] __attribute__((aligned(64)));
  CHECK(argc == 3 && !*armrun_error());
  FAILS(!armrun_open("absent.armrun", 0), "absent.armrun: No such file");
  FAILS(!armrun_open(".", 0), "directory");
  if (signatures_and_state(armrun_open(argv[1], 0))) return 1;
  for (int skew = 0; skew < 2; ++skew) {
    FILE* file = fopen(argv[1], "rb");
    const size_t bytes = fread(memory + skew, 1, sizeof memory - 1, file);
    fclose(file);
    FAILS(!armrun_open_memory(memory + skew, bytes - 1, 1), "damaged or cut short");
    if (signatures_and_state(armrun_open_memory(memory + skew, bytes, 1))) return 1;
  }
  return gather(argv[2]);
}
