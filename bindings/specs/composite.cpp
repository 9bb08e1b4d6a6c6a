#include "specs/bind.h"
#include "specs/spec_overrides.h"

namespace tensorgrove::python {
namespace {

using Self = const Ref<Composite>&;

/// A spec, None, or a mapping of those as a Composite like `parent`.
Ref<Spec> as_entry(const Composite& parent, nb::handle object, size_t depth = 0) {
  if (object.is_none()) return {};
  if (spec_type.holds(object) || !is_mapping(object)) return as_spec(object);
  if (depth > kMaxDepth)
    fail(ErrorKind::Value, "the specs nest deeper than the limit of ", kMaxDepth,
         " levels, or contain themselves");
  const Ref<Composite> child = make_ref<Composite>(parent.shape(), parent.device());
  for (const nb::handle item : object.attr("items")())
    child->set(as_path(item[0]), as_entry(parent, item[1], depth + 1));
  return child;
}

/// Changes the entry at `key`, which may lead into a member of a stack.
void change_at(Self self, const Path& key,
               c10::function_ref<void(Composite& level, const Path& rest)> edit) {
  const Ref<Spec>* first = key.size() > 1 ? self->find(key.front()) : nullptr;
  if (!self->membership && first != nullptr && as_composite(*first) != nullptr &&
      (*first)->membership)
    return change_at(Ref(as_composite(*first)), Path(PathRef(key).slice(1)), edit);
  change_as(self, [&](Composite& level) { edit(level, key); });
}

Ref<Composite> set_entry(Self self, const Path& key, nb::handle spec) {
  const auto is_key = [&](const char* name) { return key == Path(name); };
  if (std::ranges::any_of(std::array{"shape", "device", "dtype", "space"}, is_key) &&
      !spec.is_none() && !spec_type.holds(spec) && !is_mapping(spec)) {
    fail(ErrorKind::Attribute, "Composite: ", key,
         " as a key names an entry, which must be a spec, and not the attribute");
  }
  const Ref<Spec> entry = as_entry(*self, spec);
  change_at(self, key, [&](Composite& level, const Path& rest) { level.set(rest, entry); });
  return self;
}

Any list_items(Self self, bool nested, bool leaves_only, bool children_first) {
  nb::list list;
  const WalkOrder order = children_first ? WalkOrder::ChildrenFirst : WalkOrder::ParentsFirst;
  for (const SpecItem& item :
       self->items({.nested = nested, .leaves_only = leaves_only, .order = order})) {
    list.append(nb::make_tuple(to_python(item.path), wrap_spec(item.spec)));
  }
  return {std::move(list)};
}

Ref<Composite> with_lock(Self self, bool locked, std::optional<bool> recurse) {
  if (recurse.value_or(true)) {
    self->set_locked(locked);
  } else {
    self->set_own_lock(locked);
  }
  return self;
}

void bind_labels(const Type& type) {
  type.property(
          "names", "The name of each batch dimension, or None.",
          [](Self self) { return self->names().list(self->shape().size()); },
          [](Self self, nb::handle names) {
            self->set_names(as_names(names, self->shape().size()));
          },
          "names"_a.none())
      .property(
          "data_cls", "The class of a value, such as a tensorclass. None for TensorDict.",
          [](Self self) { return self->tag(); },
          [](Self self, nb::handle cls) { self->set_tag(as_tag(cls)); }, "cls"_a.none())
      .property(
          "_member_dim",
          "The dimension along which it was stacked from members that differ, or None.",
          [](Self self) { return Any{nb::cast(self->member_dim())}; },
          [](Self self, std::optional<int64_t> dim) { self->set_member_dim(dim); }, "dim"_a.none())
      .def(
          "empty", [](Self self) { return self->blank(); },
          "A Composite like this one, with no entries.");
}

}  // namespace

void bind_composite(nb::module_& module) {
  const auto get_shape = [](Self self) { return self->shape(); };
  const auto set_shape = [](Self self, const c10::DimVector& shape) {
    if (shape != self->shape() || !self->membership)
      change_as(self, [&](Composite& level) { level.set_shape(shape); });
  };
  const auto is_locked = [](Self self) { return self->locked(); };
  const Type type(module, "CompositeBase", "The compiled methods of Composite.", &spec_type);
  bind_labels(type);
  type.def(
          "_initialise",
          [](nb::handle self, const c10::DimVector& shape, std::optional<at::Device> device) {
            initialise_spec(self, make_ref<Composite>(shape, device));
          },
          "shape"_a, "device"_a.none())
      .def("_size", [](Self self) { return self->size(); })
      .def("_list_items", &list_items, "include_nested"_a, "leaves_only"_a, "children_first"_a)
      .property("shape", "The batch size of a value.", get_shape, set_shape)
      .property("batch_size", "The batch size of a value.", get_shape, set_shape)
      .def("set", &set_entry, "name"_a, "spec"_a.none(),
           "Stores a spec, whose shape must start with this one's.")
      .def(
          "__setitem__",
          [](Self self, nb::handle key, nb::handle spec) {
            if (!is_path(key))
              fail(ErrorKind::Runtime, "Composite: only keys can be assigned to, got ",
                   nb::repr(key).c_str());
            set_entry(self, as_path(key), spec);
          },
          "key"_a, "spec"_a.none())
      .def(
          "__delitem__",
          [](Self self, const Path& key) {
            change_at(self, key, [](Composite& level, const Path& rest) { level.pop(rest); });
          },
          "key"_a)
      .def(
          "get",
          [](Self self, const Path& key, nb::handle fallback) {
            const Ref<Spec>* found = self->find(key);
            return Any{found != nullptr ? wrap_spec(*found) : nb::borrow(fallback)};
          },
          "item"_a, "default"_a = nb::none(), "The spec under a key, or `default`.")
      .def(
          "_has", [](Self self, const Path& key) { return self->find(key) != nullptr; }, "key"_a)
      .def(
          "update",
          [](Self self, nb::handle specs) {
            const Ref<Spec> given = as_entry(*self, specs);
            if (as_composite(given) == nullptr)
              fail(ErrorKind::Type, "update: expected a Composite or a dict, got ", type_of(specs));
            change_as(self, [&](Composite& level) { level.update(*as_composite(given)); });
            return self;
          },
          "dict_or_spec"_a, "Sets every given entry, merging nested Composites.")
      .def(
          "is_empty",
          [](Self self, bool recurse) { return recurse ? self->leaves().empty() : self->empty(); },
          "recurse"_a = false, "Whether there is no entry; with `recurse`, no leaf at any level.")
      .property("locked", "Whether the keys are frozen.", is_locked)
      .property("is_locked", "Whether the keys are frozen.", is_locked)
      .def(
          "lock_",
          [](Self self, std::optional<bool> recurse) { return with_lock(self, true, recurse); },
          "recurse"_a = nb::none(), "Freezes the keys, at every level unless `recurse` is false.")
      .def(
          "unlock_",
          [](Self self, std::optional<bool> recurse) { return with_lock(self, false, recurse); },
          "recurse"_a = nb::none(), "Undoes `lock_`.");
}

}  // namespace tensorgrove::python
