#include "specs/bind.h"
#include "specs/spec_overrides.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove::python {
namespace {

using Self = const Ref<Spec>&;
/// Calls an entry's overriding `method`. `made` is what the built-in method gave for that entry.
using Caller = c10::function_ref<nb::object(nb::handle method, const Spec& made)>;

/// Returns `made`, after redoing each entry of `source` that overrides `name` with its override.
Ref<Spec> with_overrides(Self source, const Ref<Spec>& made, const char* name, Caller call) {
  const Composite* entries = as_composite(source);
  Composite* result = as_composite(made);
  if (entries == nullptr || result == nullptr || source == made) return made;
  const nb::object method = own(PyUnicode_InternFromString(name));
  for (const auto& [key, entry] : entries->items()) {
    if (!entry || result->find(key) == nullptr) continue;
    const Ref<Spec> plain = result->specified_at(key);
    if (!overrides(*entry, method)) {
      with_overrides(entry, plain, name, call);
      continue;
    }
    result->set(key, as_spec(call(wrap_spec(entry).attr(method), *plain)));
  }
  return made;
}

/// `with_overrides` for a method whose entries take the same arguments as their Composite.
template <class... Arguments>
Ref<Spec> calling(Self source, const Ref<Spec>& made, const char* name,
                  const Arguments&... arguments) {
  return with_overrides(source, made, name,
                        [&](nb::handle method, const Spec&) { return method(arguments...); });
}

nb::object with_new_shape(nb::handle method, const Spec& made) { return method(made.shape()); }

/// An entry has more dimensions than its Composite, so `dim` must count from the front.
size_t from_front(Self spec, int64_t dim) { return wrap_dim("spec", dim, spec->shape().size()); }

Ref<Spec> moved(Self self, const leaf::Destination& destination) {
  return with_overrides(self, to(self, destination), "to", [&](nb::handle method, const Spec&) {
    if (!destination.dtype) return method(to_python(destination.device.value_or(at::kCPU)));
    const nb::object cast = method(to_python(*destination.dtype));
    return destination.device ? cast.attr("to")(to_python(*destination.device)) : cast;
  });
}

/// A slice that runs backwards as its positions, since tensors take no such slice.
nb::object without_reversal(const Spec& spec, nb::handle key) {
  if (!PySlice_Check(key.ptr()) || spec.shape().empty() || spec.shape().front() == kRagged)
    return nb::borrow(key);
  const nb::object bounds = key.attr("indices")(spec.shape().front());
  return load<int64_t>(bounds[2]) > 0
             ? nb::borrow(key)
             : torch_module().attr("tensor")(
                   nb::list(nb::handle(reinterpret_cast<PyObject*>(&PyRange_Type))(*bounds)),
                   "dtype"_a = to_python(at::kLong));
}

Any get_item(Self self, nb::handle key) {
  const Composite* composite = as_composite(self);
  if (composite != nullptr && is_path(key)) return {wrap_spec(composite->at(as_path(key)))};
  const Index where = as_index(without_reversal(*self, key));
  const auto call = [&](nb::handle method, const Spec&) {
    const auto is_ellipsis = [](const IndexItem& item) {
      return std::holds_alternative<Ellipsis>(item);
    };
    if (std::ranges::any_of(where, is_ellipsis))
      fail(ErrorKind::Index, "an entry overrides __getitem__, so the index can have no ellipsis");
    return method(key);
  };
  return {wrap_spec(with_overrides(self, index_member(self, where), "__getitem__", call))};
}

Tuple<Ref<Spec>> get_parts(Self self, int64_t dim) {
  std::vector<Ref<Spec>> parts = unbind_members(self, dim);
  for (size_t row = 0; row < parts.size(); ++row) {
    with_overrides(self, parts[row], "unbind", [&](nb::handle method, const Spec&) {
      return nb::object(method(from_front(self, dim))[row]);
    });
  }
  return {std::move(parts)};
}

Ref<Spec> squeezed(Self self, std::optional<int64_t> dim) {
  return with_overrides(self, squeeze(self, dim), "squeeze", [&](nb::handle method, const Spec&) {
    if (!dim) fail(ErrorKind::Type, "squeeze: an entry overrides squeeze, so give a dimension");
    return method(from_front(self, *dim));
  });
}

void bind_copies(const Type& type) {
  type.def(
          "clone", [](Self self) { return calling(self, clone(self), "clone"); },
          "A deep copy, unlocked.")
      .def(
          "to",
          [](Self self, const nb::args& args, const nb::kwargs& kwargs) {
            return moved(self, as_destination(args, kwargs));
          },
          "args"_a, "kwargs"_a, "The spec on another device or with another dtype.")
      .def(
          "cpu", [](Self self) { return as_spec(wrap_spec(self).attr("to")("cpu")); },
          "The same spec on the CPU.")
      .def(
          "cuda",
          [](Self self, std::optional<at::Device> device) {
            const at::Device target = device.value_or(at::Device(at::kCUDA, 0));
            return as_spec(wrap_spec(self).attr("to")(to_python(target)));
          },
          "device"_a = nb::none(), "The same spec on a GPU, by default the first.");
}

}  // namespace

void bind_spec_shapes(const Type& type) {
  bind_copies(type);
  type.def("__getitem__", &get_item, "key"_a.none(),
           "The spec of a part of a value; for a Composite, also the spec under a key.")
      .def(
          "expand",
          [](Self self, const nb::args& shape) {
            return with_overrides(self, expand(self, shape_from_args(shape)), "expand",
                                  with_new_shape);
          },
          "shape"_a, "The spec of an expanded value.")
      .def(
          "reshape",
          [](Self self, const nb::args& shape) {
            return with_overrides(self, reshape(self, shape_from_args(shape)), "reshape",
                                  with_new_shape);
          },
          "shape"_a, "The spec of a reshaped value.")
      .def("squeeze", &squeezed, "dim"_a = nb::none(),
           "Drops `dim` if its size is one; by default, all such dimensions.")
      .def(
          "unsqueeze",
          [](Self self, int64_t dim) {
            const Ref<Spec> made = unsqueeze(self, dim);
            return calling(self, made, "unsqueeze", from_front(made, dim));
          },
          "dim"_a, "Adds a dimension of size one.")
      .def("unbind", &get_parts, "dim"_a = 0, "A spec for each position along `dim`.")
      .def(
          "flatten",
          [](Self self, int64_t start, int64_t end) {
            const Ref<Spec> made = flatten(self, start, end);
            return calling(self, made, "flatten", from_front(self, start), from_front(self, end));
          },
          "start_dim"_a = 0, "end_dim"_a = -1, "Joins a range of dimensions into one.")
      .def(
          "unflatten",
          [](Self self, int64_t dim, const c10::DimVector& sizes) {
            const Ref<Spec> made = unflatten(self, dim, to_shape(sizes));
            return calling(self, made, "unflatten", from_front(self, dim), sizes);
          },
          "dim"_a, "sizes"_a, "Splits a dimension into several.")
      .def(
          "index_select",
          [](Self self, int64_t dim, const Tensor& index) {
            const Ref<Spec> made = index_select(self, dim, index);
            return calling(self, made, "index_select", from_front(self, dim), index);
          },
          "dim"_a, "index"_a, "The spec of the positions `index` along `dim`.");
}

}  // namespace tensorgrove::python
