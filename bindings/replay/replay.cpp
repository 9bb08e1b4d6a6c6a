#include <nanobind/stl/shared_ptr.h>

#include "replay/arguments.h"
#include "runtime/paths.h"
#include "tensorgrove/replay/replay_buffer.h"
#include "tensorgrove/replay/torchrl_save.h"

namespace tensorgrove::python {
namespace {

using replay::Storage;

struct Buffer : ReplayBuffer {
  using ReplayBuffer::ReplayBuffer;
  /// Whether every write must pass through `_before_write`, and every sample `_after_sample`.
  bool hooks_writes = false;
  bool hooks_samples = false;
};
using Self = nb::pointer_and_handle<Buffer>;

Any write(Self self, nb::object data, bool is_batch) {
  static const nb::handle kHook = interned("_before_write");
  Buffer& buffer = *self.p;
  if (buffer.hooks_writes || !is_container(data)) {
    data = self.h.attr(kHook)(data, is_batch);
    if (data.is_none()) return {to_python(replay::Array<int64_t>({0, buffer.ndim()}).tensor)};
  }
  const TensorDict steps = as_container(data);
  const Tensor index = is_batch ? buffer.extend(steps) : buffer.add(steps);
  return {index.dim() == 0 ? nb::int_(*index.const_data_ptr<int64_t>()) : to_python(index)};
}

Any sample(Self self, std::optional<int64_t> batch_size, bool return_info) {
  static const nb::handle kHook = interned("_after_sample");
  static const Key kPytree(replay::kPytreeKey);
  Buffer& buffer = *self.p;
  const auto [rows, info, drawn_dims] = buffer.sample_with_info(batch_size);
  if (buffer.includes_info()) replay::include_info(rows, info, drawn_dims);
  nb::object batch = to_python(rows);
  if (buffer.hooks_samples || rows.find(kPytree) != nullptr) batch = self.h.attr(kHook)(batch);
  return {return_info ? nb::make_tuple(batch, as_dict(info)) : batch};
}

void bind_storage_class(nb::module_& module) {
  nb::class_<replay::StackedFrames>(module, "StackedFrames")
      .def(
          "__init__",
          [](replay::StackedFrames* self, Path key, int64_t count, int64_t dim) {
            new (self) replay::StackedFrames{.key = std::move(key), .count = count, .dim = dim};
          },
          "key"_a, "count"_a, "dim"_a);
  nb::class_<Storage>(module, "ReplayStorage")
      .def(
          "__init__",
          [](Storage* self, int64_t max_size, int64_t ndim, std::optional<at::Device> device,
             const std::optional<std::filesystem::path>& folder, bool exists_ok,
             std::vector<replay::StackedFrames> frames) {
            new (self) Storage({.max_size = max_size,
                                .ndim = ndim,
                                .device = device,
                                .folder = folder.value_or(""),
                                .exists_ok = exists_ok,
                                .frames = std::move(frames)});
          },
          "max_size"_a, "ndim"_a, "device"_a.none(), "folder"_a.none(), "exists_ok"_a, "frames"_a)
      .def(nb::init<TensorDict, int64_t>(), "data"_a, "ndim"_a)
      .def("__len__", &Storage::size)
      .def_prop_ro(
          "ndim", [](const Storage& self) { return self.options().ndim; },
          "The batch dimensions that rows are counted over.")
      .def_prop_ro(
          "max_size",
          [](const Storage& self) {
            const Storage::Lock lock(self);
            return std::max(self.options().max_size, self.ring().capacity());
          },
          "The most rows. With several environments, the first write rounds it up to whole steps.");
}

}  // namespace

void bind_replay(nb::module_& module) {
  bind_storage_class(module);
  bind_samplers(module);
  module.attr("PYTREE_KEY") = replay::kPytreeKey;
  nb::class_<Buffer>(module, "ReplayBuffer")
      .def(
          "__init__",
          [](Buffer* self, std::shared_ptr<Storage> storage,
             std::shared_ptr<replay::Sampler> sampler, std::optional<int64_t> batch_size,
             std::optional<int64_t> dim_extend, const std::optional<Path>& priority_key,
             std::optional<at::Generator> generator) {
            new (self) Buffer(std::move(storage), std::move(sampler),
                              {.batch_size = batch_size,
                               .dim_extend = dim_extend,
                               .includes_info = priority_key.has_value(),
                               .priority_key = priority_key.value_or(Path()),
                               .generator = std::move(generator)});
          },
          "storage"_a, "sampler"_a, "batch_size"_a.none(), "dim_extend"_a.none(),
          "priority_key"_a.none(), "generator"_a.none())
      .def_rw("_hooks_writes", &Buffer::hooks_writes)
      .def_rw("_hooks_samples", &Buffer::hooks_samples)
      .def("__len__", &Buffer::size)
      .def_prop_ro("batch_size", &Buffer::batch_size, "The size of a sample by default, or None.")
      .def_prop_ro("dim_extend", &Buffer::dim_extend, "The dimension of time for `extend`.")
      .def_prop_ro("write_count", &Buffer::write_count,
                   "How many steps were written since it was last emptied.")
      .def(
          "add", [](Self self, nb::object data) { return write(self, std::move(data), false); },
          "data"_a, "Copies in `data`, which is one step, and returns its index.")
      .def(
          "extend", [](Self self, nb::object data) { return write(self, std::move(data), true); },
          "data"_a, "Copies in `data`, a batch or a list of steps, and returns their indices.")
      .def("sample", &sample, "batch_size"_a = nb::none(), "return_info"_a = false,
           "A copy of `batch_size` rows.\n\nWith `return_info`, also a dict of their \"index\" and "
           "of the sampler's other entries.")
      .def(
          "empty", [](Buffer& self, bool count) { self.empty(count); },
          "empty_write_count"_a = true,
          "Drops all rows and their priorities, and with `empty_write_count` zeroes `write_count`.")
      .def(
          "set_rng",
          [](Buffer& self, std::optional<at::Generator> generator) {
            self.set_generator(std::move(generator));
          },
          "generator"_a.none(), "Draws from `generator`, or with None from a new one of its own.")
      .def("_update_priority", &Buffer::update_priority, "index"_a, "priority"_a)
      .def("_update_tensordict_priority", &Buffer::update_tensordict_priority, "data"_a)
      .def(
          "_set_multi_step",
          [](Buffer& self, int64_t n_steps, double gamma, std::vector<Path> reward_keys,
             std::optional<Path> done_key) {
            self.set_multi_step({.n_steps = n_steps,
                                 .gamma = gamma,
                                 .reward_keys = std::move(reward_keys),
                                 .done_key = std::move(done_key)});
          },
          "n_steps"_a, "gamma"_a, "reward_keys"_a, "done_key"_a.none())
      .def(
          "_get",
          [](const Buffer& self, nb::handle index, const std::vector<Path>& keys) {
            return self.get(as_index(index), keys);
          },
          "index"_a.none(), "keys"_a)
      .def(
          "_set",
          [](Buffer& self, nb::handle index, const TensorDict& rows) {
            self.set(as_index(index), rows);
          },
          "index"_a.none(), "rows"_a)
      .def("_state", &Buffer::state)
      .def("_load_state", &Buffer::load_state, "state"_a)
      .def("_save", &Buffer::save, "path"_a, "extra"_a)
      .def(
          "_load",
          [](Buffer& self, const std::filesystem::path& path, bool allow_pickle) {
            return Any{to_python(self.load(path, allow_pickle))};
          },
          "path"_a, "allow_pickle"_a);
}

}  // namespace tensorgrove::python
