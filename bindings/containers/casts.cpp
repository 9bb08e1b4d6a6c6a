#include "containers/bind.h"
#include "runtime/fields.h"
#include "runtime/scope.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// The `cast_filter` argument, or else that of the class. None casts every tensor.
nb::object cast_filter(const TensorDict& self, Options& options) {
  if (const nb::handle given = options.take("cast_filter")) return nb::borrow(given);
  return schema_of(self->header.tag) != nullptr
             ? nb::getattr(to_python(self->header.tag), "_cast_filter", nb::none())
             : nb::none();
}

TensorDict cast(const TensorDict& self, const Destination& destination, nb::handle filter) {
  if (filter.is_none() || !destination.dtype) return to(self, destination);
  const auto destination_of = [&](const Trail& trail, const Tensor& tensor) {
    Destination own = destination;
    if (!is_true(filter(as_tuple(trail.path()), to_python(tensor)))) own.dtype.reset();
    return own;
  };
  return to(self, destination_of, destination.device ? destination.device : self->header.device);
}

bool is_attrs(const Value& value) {
  return value.is_node() &&
         value.node()->header.tag.hosted() == registered_class("TensorAttrs").ptr();
}

bool holds_attrs(nb::handle object) {
  return is_container(object) && std::ranges::any_of(nodes_of(as_container(object)), is_attrs);
}

/// Each tensor cast to the device and dtype in the `TensorAttrs` that `attrs` has under its key.
TensorDict cast_to_attrs(const TensorDict& self, const TensorDict& attrs, bool non_blocking) {
  const auto destination_of = [&](const Trail& trail, const Tensor&) -> Destination {
    const Path path = trail.path();
    if (!attrs.contains(path) || !is_attrs(attrs.at(path))) return {};
    const nb::object own = to_python(attrs.at(path));
    return {.device = load<std::optional<at::Device>>(own.attr("tgt_device")),
            .dtype = load<std::optional<at::ScalarType>>(own.attr("tgt_dtype")),
            .non_blocking = non_blocking};
  };
  return to(self, destination_of, std::nullopt);
}

Scoped convert(const char* op, const TensorDict& self, const nb::args& args,
               const nb::kwargs& kwargs, const Destination& preset = {}) {
  Options options(op, kwargs);
  const bool by_attrs = !args.empty() && holds_attrs(args[0]);
  if (by_attrs && args.size() > 1)
    fail(ErrorKind::Type, "to: attributes cannot be combined with another target");
  Destination destination = as_destination(args, options);
  if (preset.device) destination.device = preset.device;
  if (preset.dtype) destination.dtype = preset.dtype;
  if (const nb::handle format = options.given("memory_format"))
    destination.memory_format = as_memory_format(format);
  const nb::object filter = cast_filter(self, options);
  const std::optional<Shape> batch = options.get<Shape>("batch_size");
  const bool inplace = options.flag("inplace");
  const bool pins = options.flag("non_blocking_pin");
  options.take("num_threads");
  options.finish();
  if (batch && self->is_lazy())
    fail(ErrorKind::Type, "to: the batch size of a lazy stack follows from its members");
  if (pins && by_attrs)
    fail(ErrorKind::NotImplemented, "to: attributes cannot be combined with non_blocking_pin");

  destination.non_blocking = destination.non_blocking ||
                             (pins && destination.device && is_accelerator(*destination.device));
  const auto make = [&](const TensorDict& td) {
    TensorDict result = by_attrs
                            ? cast_to_attrs(td, as_container(args[0]), destination.non_blocking)
                            : cast(pins ? pin_memory(td) : td, destination, filter);
    if (batch) set_batch_size(result = loaded(result), *batch);
    return result;
  };
  return writing_back(maybe_in_place("to", self, inplace, make), self, cast_like);
}

/// `convert` for a method such as `cpu` or `float`, which takes no positional destination.
Scoped convert_to(const char* op, const TensorDict& self, const Destination& preset,
                  const nb::kwargs& kwargs) {
  return convert(op, self, nb::borrow<nb::args>(nb::tuple()), kwargs, preset);
}

void bind_shorthand(const Type& type, const char* name, at::ScalarType dtype) {
  type.def(
      name,
      [=](const TensorDict& self, const nb::kwargs& kwargs) {
        return convert_to("to", self, {.dtype = dtype}, kwargs);
      },
      "options"_a, c10::str("Every tensor cast to `torch.", dtype_name(dtype), "`.").c_str());
}

TensorDict attributes(const TensorDict& self, const std::vector<std::string>& fields,
                      nb::handle /*num_threads*/) {
  for (const std::string& field : fields) {
    if (field != "device" && field != "dtype" && field != "shape")
      fail(ErrorKind::Value, "attrs: there is no attribute \"", field, "\"");
  }
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    const TensorDict own = make_node({.tag = as_object(registered_class("TensorAttrs"))});
    for (const std::string& field : fields)
      set(own, "tgt_" + field, non_tensor(as_object(to_python(values[0]).attr(field.c_str()))));
    return own;
  };
  return apply(linked_as(dense(self), {}), {}, on_leaf,
               {.op = "attrs",
                .batch = Shape(),
                .device = std::make_optional(std::optional<at::Device>()),
                .drop_empty = DropEmpty::Never});
}

}  // namespace

void bind_casts(const Type& type) {
  type.def(
          "to",
          [](const TensorDict& self, const nb::args& args, const nb::kwargs& kwargs) {
            return convert("to", self, args, kwargs);
          },
          "args"_a, "options"_a,
          "Every tensor moved to a device or cast to a dtype, with the arguments of "
          "`Tensor.to`.\n\n"
          "More options: batch_size, cast_filter, inplace, non_blocking_pin.")
      .def(
          "cpu",
          [](const TensorDict& self, const nb::kwargs& kwargs) {
            return convert_to("cpu", self, {.device = at::kCPU}, kwargs);
          },
          "options"_a, "The same as `to(\"cpu\")`.")
      .def(
          "cuda",
          [](const TensorDict& self, const std::optional<at::Device>& device,
             const nb::kwargs& kwargs) {
            return convert_to("cuda", self,
                              {.device = device ? *device : as_device(nb::str("cuda"))}, kwargs);
          },
          "device"_a = nb::none(), "options"_a, "The same as `to(\"cuda\")`, or to the given GPU.")
      .def(
          "type",
          [](const TensorDict& self, at::ScalarType dtype, const nb::kwargs& kwargs) {
            return convert_to("type", self, {.dtype = dtype}, kwargs);
          },
          "dst_type"_a, "options"_a, "Every tensor cast to a dtype.")
      .def("attrs", &attributes, nb::kw_only(),
           "fields"_a = nb::make_tuple("device", "dtype", "shape"), "num_threads"_a = nb::none(),
           "The device, dtype and shape of each tensor, in a form that `to` takes.");
  for (const at::ScalarType dtype :
       {at::kBool,          at::kChar,   at::kShort,  at::kInt,         at::kLong,
        at::kByte,          at::kUInt16, at::kUInt32, at::kUInt64,      at::kBFloat16,
        at::kHalf,          at::kFloat,  at::kDouble, at::kComplexHalf, at::kComplexFloat,
        at::kComplexDouble, at::kQInt8,  at::kQInt32, at::kQUInt8,      at::kQUInt4x2})
    bind_shorthand(type, dtype_name(dtype).c_str(), dtype);
  bind_shorthand(type, "int", at::kInt);
  bind_shorthand(type, "half", at::kHalf);
  bind_shorthand(type, "float", at::kFloat);
  bind_shorthand(type, "double", at::kDouble);
}

}  // namespace tensorgrove::python
