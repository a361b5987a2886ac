// The functions of armrun.h.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

#include "internal.h"
#include "model.h"

using armrun::EntryPoint;
using armrun::Model;

namespace {

constexpr int kMaxThreads = 256;

thread_local char last_error[512];

template <typename... Values>
int fail(const char* format, Values... values) {
  snprintf(last_error, sizeof last_error, format, values...);
  return 1;
}

template <typename T>
const T* item(const std::vector<T>& all, int index, const char* noun) {
  if (index >= 0 && size_t(index) < all.size()) return &all[index];
  fail("there is no %s %d; the network has %zu", noun, index, all.size());
  return nullptr;
}

bool is_given(const armrun_network* network) {
  return network || !fail("%s", "the network is NULL");
}

// Turns whatever `open` throws into an error about `place`.
template <typename Open>
armrun_network* guarded(const char* place, Open open) {
  try {
    return open();
  } catch (const std::bad_alloc&) {
    fail("%s: there is not enough memory for it", place);
  } catch (const std::exception& error) {
    fail("%s: %s", place, error.what());
  }
  return nullptr;
}

}  // namespace

// All the memory that a run of any entry needs is taken here.
struct armrun_network {
  armrun_network(std::shared_ptr<const Model> shared, int wanted_threads)
      : model(std::move(shared)), threads(wanted_threads) {
    if (threads < 0 || threads > kMaxThreads) {
      throw std::runtime_error("threads must be from 0 to 256, not " + std::to_string(threads));
    }
    // Threads past the cores would only take turns, and hold up those that wait for them.
    Topology cores;
    armrun_topology(&cores);
    threads = threads ? std::min(threads, std::max(cores.usable, 2))
                      : std::min({model->threads, cores.fast, cores.usable});
    int64_t bytes = 0, calls = 0;
    for (const EntryPoint& each : model->entries) {
      const Program& program = each.linked->program();
      bytes = std::max(bytes, program.arena_bytes + threads * program.scratch_bytes);
      calls = std::max(calls, program.call_count);
    }
    workspace = armrun::map_zeros(bytes);
    events.resize(calls + 1);
    for (const armrun_tensor& variable : model->variables) state.emplace_back(variable.bytes + 1);
    for (const EntryPoint& each : model->entries) {
      layers.push_back(each.layers);
      std::vector<char*>& own = slots.emplace_back(each.linked->slots);
      own[kArena] = workspace.start.get();
      size_t slot = kFirstExternal + each.inputs.size() + each.outputs.size();
      for (int32_t variable : each.variables) own[slot++] = state[variable].data();
    }
    armrun_reset(this);
    if (threads > 1) armrun_start_pool(&pool, threads);
  }

  ~armrun_network() { armrun_release_pool(&pool); }

  const EntryPoint& entry() const { return model->entries[selected]; }

  // Enters the caller's buffers from `slot` on.
  int bind(char** slot, const void* const* buffers, const std::vector<armrun_tensor>& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      slot[i] = buffers ? static_cast<char*>(const_cast<void*>(buffers[i])) : nullptr;
      if (!slot[i] && tensors[i].bytes) return fail("the buffer of '%s' is NULL", tensors[i].name);
    }
    return 0;
  }

  int run(const void* const* inputs, void* const* outputs, bool is_timed) {
    const EntryPoint& own = entry();
    char** first = slots[selected].data() + kFirstExternal;
    if (bind(first, inputs, own.inputs) || bind(first + own.inputs.size(), outputs, own.outputs)) {
      return 1;
    }
    Execution execution = {};
    execution.program = &own.linked->program(), execution.slots = slots[selected].data();
    execution.scratch = workspace.start.get() + execution.program->arena_bytes;
    execution.pool = &pool, execution.threads = threads;
    if (is_timed) {
      execution.events = events.data(), execution.event_capacity = events.size();
      for (armrun_layer& layer : layers[selected]) layer.busy_ns = 0;
    }
    int status;
    do {
      status = armrun_resume(&execution);
      while (execution.event_count) {
        const Event& event = events[--execution.event_count];
        layer_of(event.step).busy_ns += event.end_ns - event.start_ns;
      }
    } while (status == kPaused);
    if (status == kDone) return 0;
    const armrun_layer& layer = layer_of(execution.failed_step);
    return fail("layer %d (%s): %s", layer.index, layer.kind,
                status == kBadIndex ? "an index is out of range" : "it divides by zero");
  }

  armrun_layer& layer_of(int step) { return layers[selected][entry().step_layers.first[step]]; }

  const std::shared_ptr<const Model> model;
  int threads, selected = 0;
  armrun::Mapping workspace;
  std::vector<std::vector<char>> state;
  std::vector<std::vector<char*>> slots;  // of each entry
  std::vector<std::vector<armrun_layer>> layers;
  std::vector<Event> events;
  void* pool = nullptr;
};

const char* armrun_error() { return last_error; }

armrun_network* armrun_open(const char* path, int threads) {
  if (!path) return fail("%s", "the path is NULL"), nullptr;
  return guarded(path, [&] {
    const armrun::Mapping file = armrun::map_file(path);
    auto model = std::make_shared<Model>(file);
    for (Section unused : {model->header().source, model->header().source_weights}) {
      armrun::drop_pages(file.start.get() + unused.offset, unused.bytes);
    }
    return new armrun_network(model, threads);
  });
}

armrun_network* armrun_open_memory(const void* data, size_t bytes, int threads) {
  if (!data) return fail("%s", "the data is NULL"), nullptr;
  return guarded("the model in memory", [&] {
    armrun::Mapping file = {{static_cast<char*>(const_cast<void*>(data)), [](char*) {}}, bytes};
    if (bytes && reinterpret_cast<uintptr_t>(data) % 64) {
      file = armrun::map_zeros(bytes);
      memcpy(file.start.get(), data, bytes);
    }
    return new armrun_network(std::make_shared<Model>(file), threads);
  });
}

armrun_network* armrun_clone(const armrun_network* network) {
  if (!is_given(network)) return nullptr;
  return guarded("the clone", [&] {
    auto* twin = new armrun_network(network->model, network->threads);
    twin->selected = network->selected;
    return twin;
  });
}

void armrun_close(armrun_network* network) { delete network; }

int armrun_entry_count(const armrun_network* network) {
  return is_given(network) ? network->model->entries.size() : 0;
}

const char* armrun_entry_signature(const armrun_network* network, int entry) {
  const auto* found = is_given(network) ? item(network->model->entries, entry, "entry") : nullptr;
  return found ? found->signature : nullptr;
}

int armrun_select_entry(armrun_network* network, int entry) {
  if (!armrun_entry_signature(network, entry)) return 1;
  network->selected = entry;
  return 0;
}

int armrun_select_signature(armrun_network* network, const char* name) {
  if (!is_given(network)) return 1;
  for (int entry = 0; name && entry < armrun_entry_count(network); ++entry) {
    if (!strcmp(armrun_entry_signature(network, entry), name)) {
      return armrun_select_entry(network, entry);
    }
  }
  return fail("there is no signature '%s'", name ? name : "NULL");
}

int armrun_input_count(const armrun_network* network) {
  return is_given(network) ? network->entry().inputs.size() : 0;
}

int armrun_output_count(const armrun_network* network) {
  return is_given(network) ? network->entry().outputs.size() : 0;
}

const armrun_tensor* armrun_input(const armrun_network* network, int index) {
  return is_given(network) ? item(network->entry().inputs, index, "input") : nullptr;
}

const armrun_tensor* armrun_output(const armrun_network* network, int index) {
  return is_given(network) ? item(network->entry().outputs, index, "output") : nullptr;
}

int armrun_invoke(armrun_network* network, const void* const* inputs, void* const* outputs) {
  return is_given(network) ? network->run(inputs, outputs, false) : 1;
}

int armrun_updated_input(const armrun_network* network, int output) {
  return armrun_output(network, output) ? network->entry().in_place.first[output] : -1;
}

int armrun_state_count(const armrun_network* network) {
  return is_given(network) ? network->state.size() : 0;
}

const armrun_tensor* armrun_state(const armrun_network* network, int index) {
  return is_given(network) ? item(network->model->variables, index, "state tensor") : nullptr;
}

void* armrun_state_data(armrun_network* network, int index) {
  return armrun_state(network, index) ? network->state[index].data() : nullptr;
}

void armrun_reset(armrun_network* network) {
  for (int i = 0; i < armrun_state_count(network); ++i) {
    const Model& model = *network->model;
    memcpy(network->state[i].data(), model.first_values[i], model.variables[i].bytes);
  }
}

int armrun_profile(armrun_network* network, const void* const* inputs, void* const* outputs) {
  return is_given(network) ? network->run(inputs, outputs, true) : 1;
}

int armrun_layer_count(const armrun_network* network) {
  return is_given(network) ? network->entry().layers.size() : 0;
}

const armrun_layer* armrun_layer_at(const armrun_network* network, int index) {
  return is_given(network) ? item(network->layers[network->selected], index, "layer") : nullptr;
}
