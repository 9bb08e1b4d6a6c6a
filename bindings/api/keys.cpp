#include "api/api.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove::python {
namespace {

c10::SmallVector<Path, 4> paths_from_args(const nb::args& keys) {
  c10::SmallVector<Path, 4> paths;
  for (const nb::handle key : keys) paths.push_back(as_path(key));
  return paths;
}

TensorDict delivered(const char* op, const TensorDict& self, const TensorDict& result,
                     bool inplace) {
  return inplace ? become(op, self, result) : result;
}

/// Binds a method that lists `convert` of each entry.
void bind_listing(const Type& type, const char* name, WalkOrder order,
                  nb::object (*convert)(const Item&)) {
  type.def(
      name,
      [=](const TensorDict& self, bool nested, bool leaves_only, nb::handle is_leaf, bool sort) {
        nb::list list;
        const WalkOptions options{.nested = nested,
                                  .leaves_only = leaves_only,
                                  .is_leaf = as_leaf_test(is_leaf),
                                  .order = sort ? WalkOrder::Sorted : order};
        for (const Item& item : items(self, options)) list.append(convert(item));
        return Any{std::move(list)};
      },
      "include_nested"_a, "leaves_only"_a, "is_leaf"_a.none(), "sort"_a);
}

}  // namespace

LeafTest as_leaf_test(nb::handle is_leaf) {
  if (is_leaf.is_none()) return {};
  return [is_leaf](const Value& value) {
    return static_cast<bool>(nb::bool_(is_leaf(class_of(value))));
  };
}

void bind_keys(const Type& type) {
  bind_listing(type, "_list_keys", WalkOrder::ChildrenFirst,
               [](const Item& item) { return to_python(item.path); });
  bind_listing(type, "_list_values", WalkOrder::ParentsFirst,
               [](const Item& item) { return to_python(item.value); });
  bind_listing(type, "_list_items", WalkOrder::ParentsFirst, [](const Item& item) -> nb::object {
    return nb::make_tuple(to_python(item.path), to_python(item.value));
  });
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
          "is_empty", [](const TensorDict& self) { return leaves(self).empty(); },
          "Whether there is no leaf at any level.")
      .def(
          "select",
          [](const TensorDict& self, const nb::args& keys, bool inplace, bool strict) {
            return delivered(
                "select", self,
                select(self, paths_from_args(keys), strict ? IfMissing::Throw : IfMissing::Skip),
                inplace);
          },
          "keys"_a, "inplace"_a = false, "strict"_a = true,
          "Only the given entries, shared. Unless `strict`, missing keys are skipped.")
      .def(
          "exclude",
          [](const TensorDict& self, const nb::args& keys, bool inplace) {
            return delivered("exclude", self, exclude(self, paths_from_args(keys)), inplace);
          },
          "keys"_a, "inplace"_a = false, "All but the given entries, shared.")
      .def(
          "rename_key_",
          [](const TensorDict& self, const Path& from, const Path& to, bool safe) {
            return rename_key_(self, from, to, safe ? IfTaken::Throw : IfTaken::Overwrite);
          },
          "old_key"_a, "new_key"_a, "safe"_a = false,
          "Moves an entry to another key. If `safe`, that key must be free.")
      .def(
          "flatten_keys",
          [](const TensorDict& self, const std::string& separator, bool inplace,
             nb::handle is_leaf) {
            return delivered("flatten_keys", self,
                             flatten_keys(self, separator,
                                          is_leaf.is_none() ? is_any_leaf : as_leaf_test(is_leaf)),
                             inplace);
          },
          "separator"_a = ".", "inplace"_a = false, "is_leaf"_a = nb::none(),
          "One level of leaves, under their joined keys.")
      .def(
          "unflatten_keys",
          [](const TensorDict& self, const std::string& separator, bool inplace) {
            return delivered("unflatten_keys", self, unflatten_keys(self, separator), inplace);
          },
          "separator"_a = ".", "inplace"_a = false, "Keys split at `separator` into nested ones.");
}

}  // namespace tensorgrove::python
