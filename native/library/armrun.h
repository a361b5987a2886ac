/* Runs the .armrun files that `armrun compile` writes. C99; `armrun config` gives the flags.
 *
 * A function that fails returns NULL or a number other than 0, and `armrun_error` says why. Nothing
 * throws or aborts. One thread at a time may use a network; clones run side by side.
 *
 * A checksum catches a damaged file. Beyond that, a file is trusted as a shared library is.
 */
#ifndef ARMRUN_H
#define ARMRUN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef struct armrun_network armrun_network;

typedef enum armrun_type {
  ARMRUN_FLOAT32,
  ARMRUN_FLOAT16,
  ARMRUN_FLOAT64,
  ARMRUN_INT8,
  ARMRUN_UINT8,
  ARMRUN_INT16,
  ARMRUN_UINT16,
  ARMRUN_INT32,
  ARMRUN_UINT32,
  ARMRUN_INT64,
  ARMRUN_UINT64,
  ARMRUN_BOOL,
  ARMRUN_COMPLEX64,
  ARMRUN_COMPLEX128
} armrun_type;

/* A dense array in row-major order. If `scale` is not 0, real = scale * (stored - zero_point). */
typedef struct armrun_tensor {
  const char* name;
  armrun_type type;
  int rank;
  const int32_t* shape;
  size_t bytes;
  float scale;
  int32_t zero_point;
} armrun_tensor;

typedef struct armrun_layer {
  const char* name;
  const char* kind; /* the operator, such as CONV_2D */
  int index;        /* in the model's graph; -1 for work at its edges */
  int64_t busy_ns;  /* in the last profiled run, summed over the threads */
} armrun_layer;

/* This thread's last failure, or "". */
const char* armrun_error(void);

/* With 0 threads, it takes as many as the file was compiled for, up to the fast cores in reach. */
armrun_network* armrun_open(const char* path, int threads);

/* `data` must stay as it is until the network and its clones are closed. It is used in place if it
 * is aligned to 64 bytes, and copied otherwise. */
armrun_network* armrun_open_memory(const void* data, size_t bytes, int threads);

/* Shares the weights, and has its own threads, working memory and fresh state. */
armrun_network* armrun_clone(const armrun_network* network);

/* NULL is allowed. Every pointer that the network has given out ends with it. */
void armrun_close(armrun_network* network);

/* An entry is a signature at one set of input shapes. Entry 0, selected at first, is the model's
 * main graph and has the signature "". The functions below act on the selected entry. */
int armrun_entry_count(const armrun_network* network);
const char* armrun_entry_signature(const armrun_network* network, int entry);
int armrun_select_entry(armrun_network* network, int entry);
int armrun_select_signature(armrun_network* network, const char* name); /* its first entry */

int armrun_input_count(const armrun_network* network);
int armrun_output_count(const armrun_network* network);
const armrun_tensor* armrun_input(const armrun_network* network, int index);
const armrun_tensor* armrun_output(const armrun_network* network, int index);

/* Runs once, and allocates nothing. Each buffer is the caller's, with its tensor's `bytes` and
 * aligned for its type. An output must not overlap any other buffer, except as below. */
int armrun_invoke(armrun_network* network, const void* const* inputs, void* const* outputs);

/* The input that an output is an updated copy of, as a KV cache is, or -1. If both are given one
 * buffer, it is updated in place. */
int armrun_updated_input(const armrun_network* network, int output);

/* LSTM state and variables carry over between runs, and all entries share them. The data is live:
 * writing to it sets the state. `armrun_reset` gives it its first values again. */
int armrun_state_count(const armrun_network* network);
const armrun_tensor* armrun_state(const armrun_network* network, int index);
void* armrun_state_data(armrun_network* network, int index);
void armrun_reset(armrun_network* network);

/* As `armrun_invoke`, and times each layer. One that is fused into another is not listed. */
int armrun_profile(armrun_network* network, const void* const* inputs, void* const* outputs);
int armrun_layer_count(const armrun_network* network);
const armrun_layer* armrun_layer_at(const armrun_network* network, int index);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
