#include "containers/bind.h"
#include "runtime/scope.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/partition.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove::python {
namespace {

/// Whether one of `paths` is there, be it in only some members of a lazy stack.
bool has_any(const TensorDict& td, c10::ArrayRef<Path> paths) {
  const auto count = [](const TensorDict& of) {
    return tensors_of(of).size() + nodes_of(of).size();
  };
  return !paths.empty() && count(exclude(td, paths)) != count(td);
}

enum class Listing : uint8_t { Keys, Values, Items };

nb::object listed_as(Listing listing, const auto& where, const Value& value) {
  if (listing == Listing::Keys) return to_python(where);
  if (listing == Listing::Values) return to_python(value);
  nb::object key = to_python(where);
  nb::object entry = to_python(value);
  nb::object pair = own(PyTuple_New(2));
  PyTuple_SET_ITEM(pair.ptr(), 0, key.release().ptr());
  PyTuple_SET_ITEM(pair.ptr(), 1, entry.release().ptr());
  return pair;
}

nb::list listed(const TensorDict& self, Listing listing, WalkOptions options, bool sort) {
  options.outline = listing == Listing::Keys;
  options.order = options.outline ? WalkOrder::ChildrenFirst : WalkOrder::ParentsFirst;
  nb::list list;
  if (sort) {
    options.order = WalkOrder::Sorted;
    for (const Item& item : items(self, options))
      list.append(listed_as(listing, item.path, item.value));
  } else if (options.outline && !options.nested && !options.leaves_only && !options.is_leaf) {
    for (const Key& key : keys_of(self)) list.append(to_python(key));
  } else {
    walk(self, options, [&](const Trail& trail, const Value& value) {
      list.append(listed_as(listing, trail, value));
    });
  }
  return list;
}

void bind_listing(const Type& type, const char* name, Listing listing) {
  type.def(
      name,
      [=](const TensorDict& self, bool nested, bool leaves_only, nb::handle is_leaf, bool sort) {
        return Any{
            listed(self, listing,
                   {.nested = nested, .leaves_only = leaves_only, .is_leaf = as_leaf_test(is_leaf)},
                   sort)};
      },
      "include_nested"_a, "leaves_only"_a, "is_leaf"_a.none(), "sort"_a);
}

std::vector<Renaming> as_renamings(nb::handle keys) {
  std::vector<Renaming> renamings;
  for (const nb::handle key : nb::list(keys))
    renamings.emplace_back(as_path(key), as_path(is_mapping(keys) ? keys[key] : nb::borrow(key)));
  return renamings;
}

KeySet as_key_set(nb::handle keys) {
  if (PyCallable_Check(keys.ptr()) == 0)
    return {.keys = as_renamings(PyUnicode_Check(keys.ptr()) ? nb::make_tuple(keys)
                                                             : nb::borrow(keys))};
  return {.test = [keys](const Path& path, const Tensor& tensor) {
    return is_true(keys(as_tuple(path), tensor));
  }};
}

Tuple<TensorDict> split_by_keys(const TensorDict& self, const nb::args& key_sets, bool inplace,
                                nb::handle fallback, bool strict, bool keep_structure) {
  std::vector<KeySet> sets;
  for (const nb::handle keys : key_sets) sets.push_back(as_key_set(keys));
  const SplitOptions options{.if_missing = strict ? IfMissing::Throw : IfMissing::Skip,
                             .fallback = fallback.is_none() ? Value() : as_value(fallback),
                             .keep_structure = keep_structure};
  std::vector<TensorDict> parts;
  const TensorDict rest = maybe_in_place("split_keys", self, inplace, [&](const TensorDict& td) {
    parts = split_keys(td, sets, options);
    return parts.back();
  });
  parts.back() = rest;
  return {std::move(parts)};
}

TensorDict separate(const TensorDict& self, const nb::args& keys, const nb::kwargs& kwargs) {
  Options options("separates", kwargs);
  const nb::handle fallback = options.take("default");
  const bool strict = options.flag("strict", true) && !fallback.is_valid();
  const bool filter_empty = options.flag("filter_empty", true);
  options.finish();
  std::vector<TensorDict> parts;
  maybe_in_place("separates", self, /*inplace=*/true, [&](const TensorDict& td) {
    parts = split_keys(td, KeySet{.keys = as_renamings(keys)},
                       {.if_missing = strict ? IfMissing::Throw : IfMissing::Skip,
                        .fallback = fallback.is_valid() ? as_value(fallback) : Value()});
    return filter_empty ? parts.back() : exclude(td, paths_in(keys));
  });
  return parts.front();
}

void bind_partitions(const Type& type) {
  type.def("split_keys", &split_by_keys, "key_sets"_a, "inplace"_a = false,
           "default"_a = nb::none(), "strict"_a = true, "reproduce_struct"_a = false,
           "A tensordict for each set of keys, and one with the rest. A set is a list, a dict that "
           "renames, or a test of key and tensor.")
      .def("separates", &separate, "keys"_a, "options"_a,
           "Removes entries, and returns them in a tensordict of their own.")
      .def(
          "rename_keys",
          [](const TensorDict& self, nb::handle mapping, bool strict) {
            if (!is_mapping(mapping))
              fail(ErrorKind::Type, "rename_keys: expected a mapping, got ", type_of(mapping));
            return rename_keys(self, as_renamings(mapping),
                               strict ? IfMissing::Throw : IfMissing::Skip);
          },
          "mapping"_a, nb::kw_only(), "strict"_a = true,
          "A shallow copy with several entries moved at once.")
      .def(
          "filter_empty_",
          [](const TensorDict& self) {
            return modify(self, {}, [](const TensorDict& td) {
              replace_contents("filter_empty_", td, without_empty(td));
            });
          },
          "Removes the nested tensordicts that hold no leaf.")
      .def("filter_non_tensor_data", &filter_non_tensor_data,
           "The same tensors, without the non-tensor data.")
      .def(
          "clear",
          [](const TensorDict& self) {
            return modify(self, {},
                          [](const TensorDict& td) { replace_contents("clear", td, empty(td)); });
          },
          "Removes every entry.");
}

void bind_flattening(const Type& type) {
  type.def(
          "flatten_keys",
          [](const TensorDict& self, const std::string& separator, bool inplace,
             nb::handle is_leaf) {
            const TensorDict flat =
                maybe_in_place("flatten_keys", self, inplace, flatten_keys, separator,
                               is_leaf.is_none() ? is_any_leaf : as_leaf_test(is_leaf));
            return undone_by<unflatten_keys>(flat, self, separator);
          },
          "separator"_a = ".", "inplace"_a = false, "is_leaf"_a = nb::none(),
          "One level of leaves, under their joined keys.")
      .def(
          "unflatten_keys",
          [](const TensorDict& self, const std::string& separator, bool inplace) {
            const TensorDict nested =
                maybe_in_place("unflatten_keys", self, inplace, unflatten_keys, separator);
            return writing_back(nested, self, [=](const TensorDict& result, const TensorDict&) {
              return flatten_keys(result, separator);
            });
          },
          "separator"_a = ".", "inplace"_a = false, "Keys split at `separator` into nested ones.");
}

}  // namespace

void bind_keys(const Type& type) {
  bind_listing(type, "_list_keys", Listing::Keys);
  bind_listing(type, "_list_values", Listing::Values);
  bind_listing(type, "_list_items", Listing::Items);
  type.def(
          "_lists",
          [](const TensorDict& self, const Path& key, bool nested, bool leaves_only,
             nb::handle is_leaf) {
            return lists(
                self, key,
                {.nested = nested, .leaves_only = leaves_only, .is_leaf = as_leaf_test(is_leaf)});
          },
          "key"_a, "include_nested"_a, "leaves_only"_a, "is_leaf"_a.none())
      .def(
          "_rebind",
          [](const TensorDict& self, const std::string& key, const Tensor& tensor) {
            if (!self->is_lazy()) self->put(key, tensor);
          },
          "key"_a, "tensor"_a)
      .def(
          "is_empty", [](const TensorDict& self) { return is_empty(self); },
          "Whether there is no leaf at any level.")
      .def(
          "select",
          [](const TensorDict& self, const nb::args& keys, bool inplace, bool strict,
             bool as_tensordict) {
            const TensorDict result =
                maybe_in_place("select", self, inplace, select, paths_in(keys),
                               strict ? IfMissing::ThrowUnlessField : IfMissing::Skip);
            return as_tensordict ? linked_as(result, {}) : result;
          },
          "keys"_a, "inplace"_a = false, "strict"_a = true, "as_tensordict"_a = false,
          "Only the given entries, shared. Unless `strict`, missing keys are skipped.")
      .def(
          "exclude",
          [](const TensorDict& self, const nb::args& keys, bool inplace) {
            if (inplace && is_locked(self) && !has_any(self, paths_in(keys))) return self;
            return maybe_in_place("exclude", self, inplace, exclude, paths_in(keys));
          },
          "keys"_a, "inplace"_a = false, "All but the given entries, shared.")
      .def(
          "rename_key_",
          [](const TensorDict& self, const Path& from, const Path& to, bool safe) {
            return rename_key_(self, from, to, safe ? IfTaken::Throw : IfTaken::Overwrite);
          },
          "old_key"_a, "new_key"_a, "safe"_a = false,
          "Moves an entry to another key. If `safe`, that key must be free.");
  bind_flattening(type);
  bind_partitions(type);
}

}  // namespace tensorgrove::python
