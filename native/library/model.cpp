#include "model.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "internal.h"

namespace armrun {
namespace {

constexpr char kMagic[] = "\211ARMRUN\n";
constexpr int64_t kVersion = 1;

void require(bool condition, const std::string& problem) {
  if (!condition) throw std::runtime_error(problem);
}

}  // namespace

Model::Model(Mapping file) : file_(std::move(file)) {
  check();
  const Directory& directory = *at<Directory>(header().directory.offset);
  threads = directory.threads;
  variables = tensors(directory.variables);
  for (const auto& record : items<TensorRecord>(directory.variables)) {
    first_values.push_back(at(record.first_values));
  }
  for (const auto& record : items<EntryRecord>(directory.entries)) {
    std::vector<armrun_layer> layers;
    for (const auto& layer : items<LayerRecord>(record.layers)) {
      layers.push_back({at(layer.name), at(layer.kind), int(layer.index), 0});
    }
    entries.push_back({at(record.signature), tensors(record.inputs), tensors(record.outputs),
                       &link(record), items<int32_t>(record.variables),
                       items<int32_t>(record.step_layers), items<int32_t>(record.in_place),
                       std::move(layers)});
  }
}

void Model::check() const {
  const size_t bytes = file_.bytes, known = std::min(bytes, sizeof FileHeader::magic);
  require(bytes, "the file is empty");
  require(!memcmp(at(0), kMagic, known), "not a .armrun file; make one with `armrun compile`");
  constexpr size_t kChecked = offsetof(FileHeader, version);
  require(bytes >= sizeof(FileHeader) && header().file_bytes == int64_t(bytes) &&
              header().checksum == armrun_checksum(at(kChecked), bytes - kChecked),
          "the file is damaged or cut short; get a new copy of it");
  require(header().version == kVersion, "a later release of armrun wrote it; use that release");
  require(!strncmp(header().layout, armrun_layout(), sizeof header().layout),
          "another build of armrun compiled it; run this build's `armrun compile` on it");
  const std::string isa = header().isa, here = armrun_isas();
  require((" " + here).find(" " + isa + " ") != std::string::npos &&
              armrun_traits(header().isa)->unsigned_bytes == header().unsigned_bytes,
          "it is compiled for another CPU (" + isa + "); run `armrun compile --isa " +
              here.substr(0, here.find(' ')) + "` on it");
}

std::vector<armrun_tensor> Model::tensors(Section records) const {
  std::vector<armrun_tensor> all;
  for (const auto& record : items<TensorRecord>(records)) {
    const auto shape = items<int32_t>(record.shape);
    all.push_back({at(record.name), armrun_type(record.type), shape.count, shape.first,
                   size_t(record.bytes), record.scale, record.zero_point});
  }
  return all;
}

const Linked& Model::link(const EntryRecord& record) {
  Linked& linked = programs_[record.image.offset];
  if (!linked.image.empty()) return linked;
  const auto words = items<uint64_t>(record.image);
  linked.image.assign(words.begin(), words.end());
  linked.slots.resize(linked.program().first_constant);
  for (int64_t offset : items<int64_t>(record.constants)) {
    linked.slots.push_back(const_cast<char*>(at(offset)));
  }
  auto* image = reinterpret_cast<Program*>(linked.image.data());
  if (const char* missing = armrun_link(image, linked.slots.data())) {
    throw std::runtime_error(std::string("this CPU or this build lacks the kernel ") + missing);
  }
  return linked;
}

}  // namespace armrun
