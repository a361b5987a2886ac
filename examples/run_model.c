/* Runs a compiled model once: the inputs' bytes come from standard input, the outputs' go to
 * standard output, and each layer's time goes to standard error.
 *
 *   cc examples/run_model.c -o run_model $(armrun config --cflags --libs)
 *   ./run_model model.armrun <inputs.raw >outputs.raw
 */
#include <armrun.h>
#include <stdio.h>
#include <stdlib.h>

static void require(int condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem);
  exit(2);
}

int main(int argc, char** argv) {
  require(argc == 2, "usage: run_model MODEL.armrun <INPUTS >OUTPUTS");
  armrun_network* network = armrun_open(argv[1], 0);
  require(network != NULL, armrun_error());

  const int inputs = armrun_input_count(network), outputs = armrun_output_count(network);
  void** buffers = calloc(inputs + outputs, sizeof *buffers);
  require(buffers != NULL, "there is not enough memory");
  for (int i = 0; i < inputs + outputs; ++i) {
    const armrun_tensor* tensor =
        i < inputs ? armrun_input(network, i) : armrun_output(network, i - inputs);
    buffers[i] = malloc(tensor->bytes + 1);
    require(buffers[i] != NULL, "there is not enough memory");
    require(i >= inputs || fread(buffers[i], 1, tensor->bytes, stdin) == tensor->bytes,
            "standard input is too short");
  }

  /* armrun_invoke takes the same arguments, and times nothing. */
  require(!armrun_profile(network, (const void* const*)buffers, buffers + inputs), armrun_error());

  for (int i = 0; i < outputs; ++i) {
    const size_t bytes = armrun_output(network, i)->bytes;
    require(fwrite(buffers[inputs + i], 1, bytes, stdout) == bytes, "cannot write the outputs");
  }
  for (int i = 0; i < armrun_layer_count(network); ++i) {
    const armrun_layer* layer = armrun_layer_at(network, i);
    fprintf(stderr, "%4d %-24s %10.1f us\n", layer->index, layer->kind, layer->busy_ns / 1e3);
  }

  for (int i = 0; i < inputs + outputs; ++i) free(buffers[i]);
  free(buffers);
  armrun_close(network);
  require(!fflush(stdout), "cannot write the outputs");
  return 0;
}
