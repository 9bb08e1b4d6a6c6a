#include "containers/bind.h"
#include "runtime/scope.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove::python {
namespace {

TensorDict unlock(const TensorDict& self) {
  // A locked parent may be unreachable, and only waiting for the cycle collector.
  if (!can_unlock(self)) nb::module_::import_("gc").attr("collect")();
  return unlock_(self);
}

SymInt count_elements(const TensorDict& td) {
  const auto varies = [](const SymInt& size) { return is_ragged(size); };
  if (!td->is_lazy() || std::ranges::none_of(td.batch_size(), varies))
    return numel(td.batch_size());
  const Lazy lazy(td);
  SymInt count = 0;
  for (const TensorDict& member : lazy.members()) count += count_elements(member);
  return count;
}

/// `self` locked or unlocked, until the end of a `with` block if one follows.
Scoped with_lock(const TensorDict& self, bool locked) {
  const bool was_locked = is_locked(self);
  return restoring(locked ? lock_(self) : unlock(self), [=](const TensorDict& td) {
    if (was_locked != locked) was_locked ? lock_(td) : unlock(td);
  });
}

void assign_names(const TensorDict& self, nb::handle names) {
  set_names(self, as_names(names, self.dim()));
}

/// The names in a call such as `refine_names(..., "time")`, where an ellipsis keeps the others.
std::vector<Name> expand_ellipsis(const TensorDict& self, const nb::args& args) {
  const nb::list given(args);
  nb::list names;
  for (const nb::handle name : given) {
    if (!name.is(nb::ellipsis())) {
      names.append(name);
      continue;
    }
    for (size_t kept = given.size() - 1; kept < self.dim(); ++kept) {
      const Name own = self->header.names[names.size()];
      names.append(own ? to_python(*own) : nb::none());
    }
  }
  return as_names(names);
}

TensorDict rename(const TensorDict& self, const nb::args& args, const nb::kwargs& mapping) {
  if (!args.empty() && !mapping.empty())
    fail(ErrorKind::Value, "rename: pass names or a mapping of names, not both");
  const std::vector<Name> old = self->header.names.list(self.dim());
  std::vector<Name> names = args.empty() ? old : expand_ellipsis(self, args);
  if (args.size() == 1 && args[0].is_none()) names.assign(self.dim(), Name());
  for (const auto [from, to] : mapping) {
    const auto at = std::ranges::find(old, Name(as_string(from)));
    if (at == old.end())
      fail(ErrorKind::Value, "rename: no dimension is named \"", as_string(from), "\"");
    names[at - old.begin()] = as_name(to);
  }
  set_names(self, std::move(names));
  return self;
}

void bind_sizes(const Type& type) {
  const auto get_batch = [](const TensorDict& self) { return self.batch_size(); };
  const auto set_batch = [](const TensorDict& self, const Shape& batch) {
    set_batch_size(self, batch);
  };
  const auto rank = [](const TensorDict& self) { return self.dim(); };
  type.property("batch_size", "The leading dimensions that all entries share.", get_batch,
                set_batch)
      .property("shape", "The batch size.", get_batch, set_batch)
      .property("batch_dims", "The number of batch dimensions.", rank)
      .property("ndim", "The number of batch dimensions.", rank)
      .def("dim", rank, "The number of batch dimensions.")
      .def("ndimension", rank, "The number of batch dimensions.")
      .def("numel", &count_elements, "The number of elements in the batch.")
      .def(
          "size",
          [](const TensorDict& self, std::optional<int64_t> dim) {
            return Any{dim ? to_python(self.batch_size()[wrap_dim("size", *dim, self.dim())])
                           : to_python(self.batch_size())};
          },
          "dim"_a = nb::none(), "The batch size, or its size along `dim`.")
      .def(
          "auto_batch_size_",
          [](const TensorDict& self, std::optional<size_t> max_dims, bool keep_compliant_size) {
            return auto_batch_size_(self, max_dims.value_or(SIZE_MAX), keep_compliant_size);
          },
          "batch_dims"_a = nb::none(), "keep_compliant_size"_a = false,
          "Sets the batch size to the longest shape that all entries start with.");
}

}  // namespace

void bind_batch_size(const Type& type) {
  bind_sizes(type);
  type.property(
          "names", "The name of each batch dimension, or None.",
          [](const TensorDict& self) { return self->header.names.list(self.dim()); }, &assign_names,
          "names"_a.none())
      .def(
          "refine_names",
          [](const TensorDict& self, const nb::args& names) {
            return refine_names(self, expand_ellipsis(self, names));
          },
          "names"_a, "Names unnamed dimensions in place. An ellipsis keeps the others.")
      .def("rename_", &rename, "names"_a, "rename_map"_a,
           "Renames dimensions in place, by position or by old name.")
      .def(
          "rename",
          [](const TensorDict& self, const nb::args& names, const nb::kwargs& mapping) {
            return rename(copy(self), names, mapping);
          },
          "names"_a, "rename_map"_a, "A shallow copy with renamed dimensions.")
      .property(
          "device", "Where entries are moved as they come in. With None they may be anywhere.",
          [](const TensorDict& self) { return self->header.device; },
          [](const TensorDict&, nb::handle) {
            fail(
                ErrorKind::Runtime,
                "the device cannot be assigned, since entries would have to move. Use to(device).");
          },
          "device"_a.none())
      .def("auto_device_", &auto_device_, "Sets the device to that of the tensors, if they agree.")
      .def(
          "clear_device_", [](const TensorDict& self) { return clear_device_(self); },
          "Sets the device to None, at every level.")
      .property("dtype", "The dtype that all tensors share, or None.", &common_dtype)
      .property("requires_grad", "Whether any tensor requires a gradient.", &requires_grad)
      .property("is_locked", "Whether entries cannot be added, replaced or removed.", &is_locked,
                [](const TensorDict& self, bool locked) { locked ? lock_(self) : unlock(self); })
      .def(
          "lock_", [](const TensorDict& self) { return with_lock(self, true); },
          "Freezes the keys at every level. Values can still be written in place.")
      .def("__enter__",
           [](const TensorDict& self) {
             enter_scope(self);
             return self;
           })
      .def(
          "__exit__",
          [](const TensorDict& self, nb::handle error_type, nb::handle, nb::handle) {
            leave_scope(self, error_type.is_none());
          },
          "exc_type"_a.none(), "exc_val"_a.none(), "exc_tb"_a.none(),
          "Writes the result of a shape operation back to its source, or restores the lock.")
      .def(
          "clear_refs_for_compile_", [](const TensorDict& self) { return restoring(self, {}); },
          "Forgets the source that a `with` block would write back to.")
      .def(
          "unlock_", [](const TensorDict& self) { return with_lock(self, false); },
          "Undoes `lock_`. Fails for a part of another locked tensordict.");
}

}  // namespace tensorgrove::python
