// A .armrun file that has been checked and linked. It is read-only, and clones share it.
#pragma once

#include <map>
#include <vector>

#include "armrun.h"
#include "file.h"
#include "platform.h"
#include "program.h"

namespace armrun {

template <typename T>
struct Items {
  const T* first;
  int count;
  const T* begin() const { return first; }
  const T* end() const { return first + count; }
};

struct Linked {
  std::vector<uint64_t> image;
  std::vector<char*> slots;  // with the image and the constants
  const Program& program() const { return *reinterpret_cast<const Program*>(image.data()); }
};

struct EntryPoint {
  const char* signature;
  std::vector<armrun_tensor> inputs, outputs;
  const Linked* linked;
  Items<int32_t> variables, step_layers, in_place;
  std::vector<armrun_layer> layers;
};

class Model {
 public:
  // Throws std::runtime_error with the cause. The file's bytes need not be owned.
  explicit Model(Mapping file);

  std::vector<EntryPoint> entries;
  std::vector<armrun_tensor> variables;
  std::vector<const char*> first_values;
  int threads;

  const FileHeader& header() const { return *at<FileHeader>(0); }

 private:
  template <typename T = char>
  const T* at(int64_t offset) const {
    return reinterpret_cast<const T*>(file_.start.get() + offset);
  }

  template <typename T>
  Items<T> items(Section section) const {
    return {at<T>(section.offset), int(section.bytes / sizeof(T))};
  }

  void check() const;
  std::vector<armrun_tensor> tensors(Section records) const;
  const Linked& link(const EntryRecord& record);

  const Mapping file_;
  std::map<int64_t, Linked> programs_;  // by the image's offset
};

}  // namespace armrun
