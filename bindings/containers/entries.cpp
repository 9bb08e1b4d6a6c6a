#include "containers/bind.h"
#include "runtime/default_device.h"
#include "runtime/fields.h"
#include "tensorgrove/core/settings.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/ragged.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove::python {
namespace {

using Keys = std::optional<std::vector<Path>>;

NonBlocking as_asked(nb::handle non_blocking) {
  return NonBlocking(non_blocking.ptr() != Py_False && is_true(non_blocking));
}

/// A container as it is, or a mapping as one, converted by the rules of the class of `self`.
TensorDict as_entries_for(const char* op, const TensorDict& self, nb::handle source, bool inplace) {
  if (schema_of(self->header.tag) == nullptr || !is_mapping(source))
    return as_source(op, source, inplace ? self : TensorDict());
  const TensorDict given = make_node({});
  for (const nb::handle item : nb::list(source.attr("items")())) {
    const Path path = as_path(item[0]);
    const nb::object value = item[1];
    const Value old = path.size() == 1 && is_mapping(value) ? self.get(path) : Value();
    if (old.is_nested()) {
      set(given, path, as_entries_for(op, old.node(), value, inplace));
      continue;
    }
    Value entry = path.size() == 1 ? as_field(self->header, path.front(), value) : as_value(value);
    if (inplace && !is_tensor(value) && (entry.is_tensor() || path.size() > 1))
      entry = as_value_for(target_at(self, path), value);
    set(given, path, std::move(entry));
  }
  return given;
}

/// The entries for an update: those of `source` and the keyword arguments, limited to `keys`.
TensorDict gather_source(const char* op, const TensorDict& self, nb::handle source,
                         const nb::kwargs& more, const Keys& keys, bool inplace) {
  const NumbersFor numbers(self->header.device);
  TensorDict given =
      as_entries_for(op, self, source.is_none() ? nb::handle(more) : source, inplace);
  if (!source.is_none() && !more.empty())
    given = replace(given, as_entries_for(op, self, more, inplace));
  return keys ? select(given, *keys, IfMissing::Skip) : given;
}

/// The result of `get` for a missing key. `fallback` is `...` if the caller gave no default.
nb::object missing(const TensorDict& self, const Path& key, nb::handle fallback) {
  if (!fallback.is(nb::ellipsis())) return nb::borrow(fallback);
  if (!settings.get_defaults_to_none && tensorclass_of(self->header.tag) == nullptr) self.at(key);
  return nb::none();
}

nb::object get_list(const TensorDict& self, const Path& key) {
  const auto [stack, rest] = find_stack(self, key);
  if (!stack.defined()) return to_python(self.at(key));
  const Lazy lazy(stack);
  nb::list parts;
  for (const TensorDict& member : lazy.members()) parts.append(get_list(member, rest));
  return parts;
}

Any get_entry(const TensorDict& self, const Path& key, nb::handle fallback, bool as_list,
              bool as_padded, bool as_nested, nb::handle side, nb::handle padding,
              nb::handle layout) {
  const bool is_tensorclass = tensorclass_of(self->header.tag) != nullptr;
  if ((as_list || as_padded || as_nested) &&
      lists(self, key, {.nested = true, .leaves_only = true})) {
    if (as_list) return {get_list(self, key)};
    return {to_python(as_padded ? get_padded(self, key, as_scalar(padding), as_side(side))
                                : get_nested_as(self, key, layout))};
  }
  const Value value = is_tensorclass && !self.contains(key) ? Value() : self.get(key);
  if (!value.defined()) return {missing(self, key, fallback)};
  return {is_tensorclass ? unwrapped(value) : to_python(value)};
}

/// `td` and `where`, but with only the members that are picked if `key` lies in a lazy stack.
Picked picked_from(const TensorDict& td, PathRef key, nb::handle where) {
  Index index = as_index(where);
  std::optional<Picked> few = only_picked(td, key, index);
  return few ? *std::move(few) : Picked{.td = td, .where = std::move(index)};
}

TensorDict update_at(const TensorDict& self, nb::handle source, nb::handle where,
                     nb::handle non_blocking, const Keys& keys) {
  const NonBlocking scope = as_asked(non_blocking);
  const auto [td, index] = picked_from(self, {}, where);
  update_at_(td,
             gather_source("update_at_", td, source, nb::borrow<nb::kwargs>(nb::dict()), keys,
                           /*inplace=*/true),
             index);
  return self;
}

Any get_part(const TensorDict& self, const Path& key, nb::handle where, nb::handle fallback) {
  const auto [td, index] = picked_from(self, key, where);
  if (!td.contains(key)) return {missing(td, key, fallback)};
  const Value value = get_at(td, key, index);
  return {tensorclass_of(self->header.tag) != nullptr ? unwrapped(value) : to_python(value)};
}

TensorDict set_part(const TensorDict& self, const Path& key, nb::handle value, nb::handle where,
                    nb::handle non_blocking) {
  const NonBlocking scope = as_asked(non_blocking);
  const auto [td, index] = picked_from(self, key, where);
  const bool is_non_tensor_entry =
      !is_container(value) && (is_tensor(value) || !is_mapping(value)) &&
      lists(td, key, {.nested = true, .leaves_only = true, .is_leaf = &Value::is_non_tensor});
  const std::optional<at::Scalar> number =
      is_non_tensor_entry || is_container(value) ? std::nullopt : as_number(value);
  if (number)
    set_at_(td, key, *number, index);
  else
    set_at_(td, key,
            is_non_tensor_entry ? as_objects(value) : as_value_for(target_at(td, key), value),
            index);
  return self;
}

void bind_indexed(const Type& type) {
  type.def("get_at", &get_part, "key"_a, "index"_a.none(), "default"_a.none() = nb::ellipsis(),
           "Part of the entry under `key`.")
      .def("set_at_", &set_part, "key"_a, "value"_a.none(), "index"_a.none(), nb::kw_only(),
           "non_blocking"_a.none() = false, "Writes `value` into part of the entry under `key`.")
      .def(
          "update_at_",
          [](const TensorDict& self, nb::handle source, nb::handle where, bool /*clone*/,
             nb::handle non_blocking,
             const Keys& keys) { return update_at(self, source, where, non_blocking, keys); },
          "input_dict_or_td"_a, "idx"_a.none(), "clone"_a = false, nb::kw_only(),
          "non_blocking"_a.none() = false, "keys_to_update"_a = nb::none(),
          "Writes the given entries, which must exist, into part of the batch.")
      .def(
          "copy_at_",
          [](const TensorDict& self, nb::handle source, nb::handle where, nb::handle non_blocking,
             nb::handle /*fast*/) { return update_at(self, source, where, non_blocking, {}); },
          "tensordict"_a, "idx"_a.none(), "non_blocking"_a.none() = false, nb::kw_only(),
          "fast"_a.none() = true, "The same as `update_at_`.");
}

void bind_non_tensor_entries(const Type& type) {
  type.def(
          "set_non_tensor",
          [](const TensorDict& self, const Path& key, nb::handle value) {
            return set(self, key,
                       is_non_tensor(value) ? as_container(value) : non_tensor(as_object(value)));
          },
          "key"_a, "value"_a.none(),
          "Stores any object as it is, as one value for the whole batch.")
      .def(
          "get_non_tensor",
          [](const TensorDict& self, const Path& key, nb::handle fallback) {
            return Any{self.contains(key) || fallback.is(nb::ellipsis()) ? unwrapped(self.at(key))
                                                                         : nb::borrow(fallback)};
          },
          "key"_a, "default"_a.none() = nb::ellipsis(),
          "The entry under `key`, with non-tensor data unwrapped.")
      .def(
          "non_tensor_items",
          [](const TensorDict& self, bool nested) {
            nb::list found;
            for (const Item& item : items(self, {.nested = nested, .outline = true})) {
              if (item.value.is_non_tensor())
                found.append(nb::make_tuple(item.path, self.at(item.path)));
            }
            return Any{nb::tuple(found)};
          },
          "include_nested"_a = false, "The keys that hold non-tensor data, with that data.");
}

TensorDict update_from(const TensorDict& self, nb::handle source, bool clone, bool inplace,
                       nb::handle non_blocking, const Keys& keys, nb::handle is_leaf,
                       bool update_batch_size, bool ignore_lock, const nb::kwargs& more) {
  if (keys && update_batch_size)
    fail(ErrorKind::Runtime,
         "update: the batch size cannot change when only some keys are updated");
  const NonBlocking scope = as_asked(non_blocking);
  return update(self, gather_source("update", self, source, more, keys, inplace),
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

/// `keys_of(td).back()`, without listing the others.
Key last_key(const TensorDict& td) {
  TensorDict first = td;
  for (size_t depth = 0; first->is_lazy() && Lazy(first).size() > 0 && depth < kMaxDepth; ++depth)
    first = TensorDict(Lazy(first)[0]);
  const Entries entries = first->is_lazy() ? Entries() : outlined(first)->entries();
  for (size_t at = entries.size(); at-- > 0;) {
    if (!td->is_lazy() || td.contains(entries.key(at))) return entries.key(at);
  }
  fail(ErrorKind::Key, "popitem: there is no entry");
}

void bind_single_entries(const Type& type) {
  type.def("get", &get_entry, "key"_a, "default"_a.none() = nb::ellipsis(), nb::kw_only(),
           "as_list"_a = false, "as_padded_tensor"_a = false, "as_nested_tensor"_a = false,
           "padding_side"_a = "right", "padding_value"_a = 0.0, "layout"_a = nb::none(),
           "The entry under `key`, or `default`, or None. Non-tensor data stays in its wrapper. "
           "The options read a tensor whose shape differs between the members of a lazy stack.")
      .def(
          "set",
          [](const TensorDict& self, const Path& key, nb::handle item, bool inplace,
             nb::handle non_blocking) {
            const NonBlocking scope = as_asked(non_blocking);
            return store(self, key, item, inplace);
          },
          "key"_a, "item"_a.none(), "inplace"_a = false, nb::kw_only(),
          "non_blocking"_a.none() = false,
          "Stores `item` under `key`. With `inplace`, an existing entry is written into.")
      .def(
          "set_",
          [](const TensorDict& self, const Path& key, nb::handle item, nb::handle non_blocking) {
            const NonBlocking scope = as_asked(non_blocking);
            return self.contains(key) ? store(self, key, item, /*inplace=*/true)
                                      : set_(self, key, as_value(item));
          },
          "key"_a, "item"_a.none(), nb::kw_only(), "non_blocking"_a.none() = false,
          "Copies `item` into the existing entry under `key`.")
      .def(
          "setdefault",
          [](const TensorDict& self, const Path& key, nb::handle fallback, bool /*inplace*/) {
            const auto add = [&](const TensorDict& td) {
              if (!td.contains(key)) store(td, key, fallback);
            };
            return (self.contains(key) ? self : modify(self, {}, add)).get(key);
          },
          "key"_a, "default"_a.none(), "inplace"_a = false,
          "The entry under `key`, which is first set to `default` if it is missing.")
      .def("pop", &pop_entry, "key"_a, "args"_a, "kwargs"_a,
           "Removes the entry under `key` and returns it, or a default if one is given.")
      .def(
          "popitem",
          [](const TensorDict& self) {
            const Key key = last_key(self);
            return Any{nb::make_tuple(to_python(key), pop(self, key))};
          },
          "Removes the last entry, and returns its key and value.")
      .def("del_", &del_, "key"_a, "Removes the entry under `key`.")
      .def("create_nested", &create_nested, "key"_a,
           "Stores an empty tensordict like this one under `key`.")
      .def(
          "fill_",
          [](const TensorDict& self, const Path& key, nb::handle value) {
            return fill_(self, key, as_scalar(value));
          },
          "key"_a, "value"_a, "Sets every element under `key` to a number, in place.");
}

}  // namespace

void bind_entries(const Type& type) {
  bind_single_entries(type);
  bind_indexed(type);
  bind_non_tensor_entries(type);
  type.def("update", &update_from, "input_dict_or_td"_a = nb::none(), "clone"_a = false,
           "inplace"_a = false, nb::kw_only(), "non_blocking"_a.none() = false,
           "keys_to_update"_a = nb::none(), "is_leaf"_a = nb::none(), "update_batch_size"_a = false,
           "ignore_lock"_a = false, "kwargs"_a,
           "Sets every given entry, merging nested tensordicts. If one fails, nothing changes.")
      .def(
          "update_",
          [](const TensorDict& self, nb::handle source, bool /*clone*/, nb::handle non_blocking,
             const Keys& keys, const nb::kwargs& more) {
            const NonBlocking scope = as_asked(non_blocking);
            return update_(self,
                           gather_source("update_", self, source, more, keys, /*inplace=*/true));
          },
          "input_dict_or_td"_a = nb::none(), "clone"_a = false, nb::kw_only(),
          "non_blocking"_a.none() = false, "keys_to_update"_a = nb::none(), "kwargs"_a,
          "Copies the given entries into those that exist here. If one fails, nothing is written.")
      .def(
          "copy_",
          [](const TensorDict& self, nb::handle source, nb::handle non_blocking) {
            const NonBlocking scope = as_asked(non_blocking);
            return update_(self, as_source("copy_", source, self));
          },
          "tensordict"_a, "non_blocking"_a.none() = false, "The same as `update_`.")
      .def(
          "replace",
          [](const TensorDict& self, const nb::args& source, const nb::kwargs& more) {
            if (source.size() > 1)
              fail(ErrorKind::Type, "replace takes one source, and entries as keywords");
            return replace(self, gather_source("replace", self,
                                               source.empty() ? nb::none() : nb::borrow(source[0]),
                                               more, {}, /*inplace=*/false));
          },
          "source"_a, "kwargs"_a, "A shallow copy, updated with the given entries.");
}

}  // namespace tensorgrove::python
