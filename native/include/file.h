// A .armrun file. Numbers are little-endian, and offsets count bytes from the file's start.
// docs/deployment.md says which parts every release can read.
#pragma once

#include <stdint.h>

struct Section {
  int64_t offset, bytes;
};

// This struct, the manifest and the source sections never change within a format version.
struct FileHeader {
  char magic[8];
  uint64_t checksum;  // XXH64 of all that follows this field
  int64_t version, file_bytes;
  char layout[32];  // names the kernels and structs that the programs were compiled for
  char isa[24];
  int64_t unsigned_bytes;  // the portable kernels differ in this between x86 and Arm
  Section manifest, source, source_weights;
  Section description;  // of the programs, in JSON, for Python
  Section directory;    // the same as a Directory, for C
};

// Below, a name is the offset of a C string, and a Section holds an array.
struct TensorRecord {
  int64_t name, type;
  Section shape;  // of int32
  int64_t bytes;
  int64_t first_values;  // of a variable
  float scale;
  int32_t zero_point;
};

struct LayerRecord {
  int64_t name, kind, index;
};

// A signature at one set of input shapes.
struct EntryRecord {
  int64_t signature;
  Section inputs, outputs;  // of TensorRecord
  Section image;
  Section constants;    // the offset of each, as an int64
  Section variables;    // int32 indices into the directory's
  Section layers;       // of LayerRecord
  Section step_layers;  // int32 indices into those
  Section in_place;     // for each output, the int32 index of the input that it may be, or -1
};

struct Directory {
  Section entries;    // of EntryRecord
  Section variables;  // of TensorRecord
  int64_t threads;
};
