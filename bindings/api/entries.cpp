#include "api/api.h"
#include "tensorgrove/nn/key_routing.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove::python {
namespace {

using Keys = std::optional<std::vector<Path>>;

/// The source of an update: its argument and its keywords, narrowed to `keys`.
TensorDict gather_source(const char* op, nb::handle source, const nb::kwargs& more,
                         const Keys& keys) {
  TensorDict given = as_source(op, source.is_none() ? nb::handle(more) : source);
  if (!source.is_none() && !more.empty()) given = update(copy(given), from_mapping(more));
  return keys ? select(given, *keys, IfMissing::Skip) : given;
}

TensorDict update_from(const TensorDict& self, nb::handle source, bool clone, bool inplace,
                       bool /*non_blocking*/, const Keys& keys, nb::handle is_leaf,
                       bool update_batch_size, bool ignore_lock, const nb::kwargs& more) {
  return update(self, gather_source("update", source, more, keys),
                {.clone = clone,
                 .inplace = inplace,
                 .update_batch_size = update_batch_size,
                 .ignore_lock = ignore_lock,
                 .is_leaf = as_leaf_test(is_leaf)});
}

Any pop_entry(const TensorDict& self, const Path& key, const nb::args& fallback,
              const nb::kwargs& named) {
  if (fallback.size() + named.size() > 1 || (named.size() == 1 && !named.contains("default"))) {
    fail(ErrorKind::Type, "pop takes a key and at most one default");
  }
  if (self.contains(key) || fallback.size() + named.size() == 0) return {to_python(pop(self, key))};
  return {!fallback.empty() ? nb::borrow(fallback[0]) : nb::object(named["default"])};
}

void bind_single_entries(const Type& type) {
  type.def(
          "get",
          [](const TensorDict& self, const Path& key, nb::handle fallback) {
            const Value value = self.get(key);
            return Any{value.defined() ? to_python(value) : nb::borrow(fallback)};
          },
          "key"_a, "default"_a = nb::none(),
          "The entry under `key`, or `default`. Non-tensor data stays in its wrapper.")
      .def(
          "set",
          [](const TensorDict& self, const Path& key, const Value& item, bool inplace,
             bool /*non_blocking*/) {
            return inplace ? set_or_write(self, key, item) : tensorgrove::set(self, key, item);
          },
          "key"_a, "item"_a.none(), "inplace"_a = false, nb::kw_only(), "non_blocking"_a = false,
          "Stores `item` under `key`. With `inplace`, an existing entry is written into.")
      .def(
          "set_",
          [](const TensorDict& self, const Path& key, const Value& item, bool /*non_blocking*/) {
            return set_(self, key, item);
          },
          "key"_a, "item"_a.none(), nb::kw_only(), "non_blocking"_a = false,
          "Copies `item` into the existing entry under `key`.")
      .def(
          "setdefault",
          [](const TensorDict& self, const Path& key, nb::handle fallback) {
            return (self.contains(key) ? self : set(self, key, as_value(fallback))).at(key);
          },
          "key"_a, "default"_a.none(),
          "The entry under `key`, which is first set to `default` if it is missing.")
      .def(
          "set_non_tensor",
          [](const TensorDict& self, const Path& key, nb::handle value) {
            return set(self, key, non_tensor(as_object(value)));
          },
          "key"_a, "value"_a.none(),
          "Stores any object as it is, as one value for the whole batch.")
      .def("pop", &pop_entry, "key"_a, "args"_a, "kwargs"_a,
           "Removes the entry under `key` and returns it, or a default if one is given.")
      .def(
          "del_",
          [](const TensorDict& self, const Path& key) {
            pop(self, key);
            return self;
          },
          "key"_a, "Removes the entry under `key`.")
      .def(
          "fill_",
          [](const TensorDict& self, const Path& key, nb::handle value) {
            const std::optional<at::Scalar> number = as_number(value);
            fill_(self.at(key, "fill_"), number ? *number : as_tensor(value).item());
            return self;
          },
          "key"_a, "value"_a, "Sets every element under `key` to a number, in place.")
      .def(
          "set_at_",
          [](const TensorDict& self, const Path& key, nb::handle value, nb::handle where) {
            const TensorDict part = select(self, key);
            const std::optional<at::Scalar> number = as_number(value);
            number ? assign(part, as_index(where), *number)
                   : assign(part, as_index(where), set(make_node({}), key, as_value(value)));
            return self;
          },
          "key"_a, "value"_a.none(), "index"_a.none(),
          "Writes `value` into part of the entry under `key`.");
}

}  // namespace

std::vector<Value> as_outputs(c10::ArrayRef<Path> out_keys, nb::handle result) {
  std::vector<Value> outputs;
  if (PyTuple_Check(result.ptr())) {
    for (const nb::handle item : nb::borrow<nb::tuple>(result)) outputs.push_back(as_value(item));
  } else if (!out_keys.empty() || !result.is_none()) {
    outputs.push_back(as_value(result));
    const TensorDict named = outputs.front().node();
    if (outputs.front().is_nested() &&
        std::ranges::all_of(out_keys, [&](const Path& key) { return named.contains(key); })) {
      outputs.clear();
      for (const Path& key : out_keys) outputs.push_back(named.at(key));
    }
  }
  return outputs;
}

void bind_entries(const Type& type) {
  bind_single_entries(type);
  type.def("update", &update_from, "input_dict_or_td"_a = nb::none(), "clone"_a = false,
           "inplace"_a = false, nb::kw_only(), "non_blocking"_a = false,
           "keys_to_update"_a = nb::none(), "is_leaf"_a = nb::none(), "update_batch_size"_a = false,
           "ignore_lock"_a = false, "kwargs"_a,
           "Sets every given entry, merging nested tensordicts. If one fails, nothing changes.")
      .def(
          "update_",
          [](const TensorDict& self, nb::handle source, bool /*clone*/, bool /*non_blocking*/,
             const Keys& keys, const nb::kwargs& more) {
            return update_(self, gather_source("update_", source, more, keys));
          },
          "input_dict_or_td"_a = nb::none(), "clone"_a = false, nb::kw_only(),
          "non_blocking"_a = false, "keys_to_update"_a = nb::none(), "kwargs"_a,
          "Copies the given entries into those that exist here. If one fails, nothing is written.")
      .def(
          "copy_",
          [](const TensorDict& self, nb::handle source, bool /*non_blocking*/) {
            return update_(self, as_source("copy_", source));
          },
          "tensordict"_a, "non_blocking"_a = false, "The same as `update_`.")
      .def(
          "_read_inputs",
          [](const TensorDict& self, const std::vector<Path>& keys) {
            nb::list inputs;
            for (const Value& value : nn::read_inputs(self, keys)) inputs.append(unwrapped(value));
            return Any{std::move(inputs)};
          },
          "keys"_a)
      .def(
          "_write_outputs",
          [](const TensorDict& self, const std::vector<Path>& keys, nb::handle result) {
            nn::write_outputs(self, keys, as_outputs(keys, result));
          },
          "keys"_a, "result"_a.none());
}

}  // namespace tensorgrove::python
