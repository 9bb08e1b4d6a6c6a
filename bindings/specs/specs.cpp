#include "runtime/default_device.h"
#include "specs/bind.h"
#include "specs/spec_overrides.h"
#include "specs/spec_types.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/choice.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/enumerate.h"
#include "tensorgrove/specs/narrowing.h"
#include "tensorgrove/specs/non_tensor_spec.h"
#include "tensorgrove/specs/one_hot.h"
#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove::python {
namespace {

using Self = const Ref<Spec>&;
using Sizes = const std::optional<c10::DimVector>&;
using Device = std::optional<at::Device>;
using Dtype = std::optional<at::ScalarType>;

std::optional<c10::IntArrayRef> as_ref(Sizes sizes) {
  return sizes ? std::optional<c10::IntArrayRef>(*sizes) : std::nullopt;
}

c10::IntArrayRef or_none(Sizes sizes) { return as_ref(sizes).value_or(c10::IntArrayRef()); }

void check_if(nb::handle safe, const char* op, Self self, const Value& value) {
  if (nb::bool_(safe) && !self->is_in(value))
    fail(ErrorKind::Assertion, op, ": the value is not in the spec");
}

Any to_numpy(Self self, nb::handle value, nb::handle safe) {
  const Value given = value_for(*self, value);
  check_if(safe, "to_numpy", self, given);
  const Value raw = self->own_decode(given);
  if (raw.is_tensor()) return {to_python(raw.tensor().detach().cpu()).attr("numpy")()};
  return {raw.is_nested() ? to_python(raw).attr("to_dict")("convert_tensors"_a = "numpy")
                          : unwrapped(raw)};
}

Value project(Self self, nb::handle value) {
  Value given = value_for(*self, value);
  static const nb::handle nearest = interned("_project");
  const bool is_custom = overrides(*self, nearest);
  if ((given.is_nested() || is_custom || self->overrides(SpecMethod::IsIn)) && self->is_in(given))
    return given;
  const Value result = is_custom ? value_for(*self, wrap_spec(self).attr(nearest)(unwrapped(given)))
                                 : self->own_project(given);
  return given.is_nested() && result.is_nested() ? update(given.node(), result.node()) : result;
}

void check_types(Self self, nb::handle value, nb::handle keys, nb::handle key) {
  const Composite* composite = as_composite(self);
  const Value given = value_for(*self, value);
  if (composite == nullptr || keys.is_none())
    return own_type_check(self, given, key.is_none() ? Path() : as_path(key));
  for (const Path& path : as_paths(keys))
    type_check(composite->at(path), given.is_nested() ? given.node().at(path) : given, path);
}

void bind_enumeration(const Type& type) {
  type.def(
          "cardinality",
          [](Self self) {
            const double count = own_cardinality(*self);
            return Any{
                own(std::isinf(count) ? PyFloat_FromDouble(count) : PyLong_FromDouble(count))};
          },
          "How many values `enumerate` gives; infinity for a Bounded spec.")
      .def(
          "enumerate", [](Self self, bool use_mask) { return own_enumerate(*self, use_mask); },
          "use_mask"_a = false,
          "Every value that is the same in all rows, along a new first dimension.")
      .def("type_check", &check_types, "value"_a, "selected_keys"_a = nb::none(),
           "key"_a = nb::none(),
           "Raises a TypeError unless the dtypes are the spec's. A Composite can check only "
           "`selected_keys`. The error calls the value `key`.")
      .def(
          "memoize_encode", [](Self self, bool /*mode*/) { return self; }, "mode"_a = true,
          "Accepted for compatibility: `encode` has nothing to work out ahead.")
      .def("erase_memoize_cache", [](Self /*self*/) {}, "Accepted, as `memoize_encode` is.");
}

void bind_values(const Type& type) {
  // `rand`, `zero`, `one` and `is_in` are built in, for `super()`. Their aliases call any override.
  for (const auto& [name, draw] : {std::pair("rand", &Spec::own_rand), {"sample", &Spec::rand}}) {
    type.def(
        name, [draw](Self self, Sizes shape) { return (*self.*draw)(or_none(shape)); },
        "shape"_a = nb::none(), "A random value, with `shape` in front of the spec's own.");
  }
  for (const auto& [name, make, fill] : {std::tuple("zero", &Spec::own_full, 0),
                                         {"zeros", &Spec::full, 0},
                                         {"one", &Spec::own_full, 1},
                                         {"ones", &Spec::full, 1}}) {
    type.def(
        name, [make, fill](Self self, Sizes shape) { return (*self.*make)(or_none(shape), fill); },
        "shape"_a = nb::none(), "A constant value, with `shape` in front of the spec's own.");
  }
  for (const auto& [name, test] : {std::pair("is_in", &Spec::own_is_in),
                                   {"contains", &Spec::is_in},
                                   {"__contains__", &Spec::is_in}}) {
    type.def(
        name,
        [test](Self self, nb::handle value) { return (*self.*test)(value_for(*self, value)); },
        "val"_a.none(), "Whether a value has the spec's dtype and shape, and lies in its range.");
  }
  type.def(
      "_project",
      [](Self self, nb::handle value) { return self->own_project(value_for(*self, value)); },
      "val"_a.none());
  type.def(
          "assert_is_in",
          [](Self self, nb::handle value) {
            if (!self->is_in(value_for(*self, value)))
              fail(ErrorKind::Assertion, "the value is not in the spec\n", self->repr());
          },
          "value"_a.none(), "Raises unless `is_in(value)`.")
      .def("project", &project, "val"_a.none(),
           "The nearest value that is in the spec. A tensordict has its entries replaced in place.")
      .def(
          "encode",
          [](Self self, nb::handle value, bool /*ignore_device*/) {
            return self->own_encode(value_for(*self, value, Purpose::Encoding));
          },
          "val"_a.none(), nb::kw_only(), "ignore_device"_a = false,
          "A simulator's raw value in the spec's form. One-hot specs take positions.")
      .def("to_numpy", &to_numpy, "val"_a.none(), "safe"_a = nb::none(),
           "The reverse of `encode`.");
}

/// The class of a Bounded or Unbounded spec follows its dtype.
void set_dtype(Self self, at::ScalarType dtype) {
  const nb::object wrapper = wrap_spec(self);
  const bool is_plain = wrapper.type().is(registered_class(self->class_name()));
  self->change_form(self->shape(), dtype);
  if (is_plain) nb::setattr(wrapper, "__class__", registered_class(self->class_name()));
}

void bind_common(const Type& type) {
  type.property(
          "shape", "The shape of a value.", [](Self self) { return self->shape(); },
          [](Self self, const c10::DimVector& shape) { self->change_form(shape, self->dtype()); })
      .property("ndim", "The number of dimensions of a value.",
                [](Self self) { return self->shape().size(); })
      .def(
          "ndimension", [](Self self) { return self->shape().size(); }, "The number of dimensions.")
      .property(
          "device", "Where values are made.", [](Self self) { return self->device(); },
          [](Self self, Device device) {
            if (device != self->device())
              fail(ErrorKind::Attribute, "a spec cannot move in place: use spec.to(device)");
          },
          "device"_a.none())
      .property(
          "dtype", "The dtype of a value.", [](Self self) { return self->dtype(); }, &set_dtype)
      .def(
          "clear_device_",
          [](Self self) {
            if (Composite* composite = as_composite(self)) composite->clear_device();
            return self;
          },
          "Makes a Composite forget its device, so that entries may be anywhere.")
      .def(
          "__eq__",
          [](Self self, nb::handle other) {
            return spec_type.holds(other) && self->equals(*as_spec(other));
          },
          "other"_a.none())
      .def("__repr__", [](Self self) { return self->repr(); });
  nb::setattr(type.handle(), "__hash__", nb::none());
}

void bind_box(const Type& type) {
  using Box = const Ref<BoxSpec>&;
  const auto domain_of = [](Box self) {
    return std::string(self->is_continuous() ? "continuous" : "discrete");
  };
  for (const auto& [name, side] :
       {std::pair("_space_low", BoxSpec::Side::Low), {"_space_high", BoxSpec::Side::High}}) {
    type.property(
        name, "A bound, which may already have a shape that the spec is yet to be given.",
        [side](Box self) { return self->pending_bound(side); },
        [side](Box self, nb::handle bound) {
          change_as(self, [&](BoxSpec& box) { box.set_pending_bound(side, exact_tensor(bound)); });
        });
  }
  type.def(
          "_initialise_bounded",
          [](nb::handle self, nb::handle low, nb::handle high, Sizes shape, Device device,
             Dtype dtype, bool checks_order) {
            const Tensor least = exact_tensor(low);
            if (!device && !is_tensor(low)) device = default_device();
            const Tensor most = exact_tensor(high);
            auto spec = bounded(least, most, as_ref(shape), {.dtype = dtype, .device = device});
            const leaf::Router router;
            if (checks_order && router.readable(least) && router.readable(most) &&
                least.to(at::kDouble).gt(most.to(at::kDouble)).any().is_nonzero())
              fail(ErrorKind::Value, "Bounded: low is above high. The least value comes first.");
            initialise_spec(self, std::move(spec));
          },
          "low"_a.none(), "high"_a.none(), "shape"_a.none(), "device"_a.none(), "dtype"_a.none(),
          "checks_order"_a = true)
      .def(
          "_initialise_unbounded",
          [](nb::handle self, const c10::DimVector& shape, Device device, Dtype dtype) {
            initialise_spec(self, unbounded(shape, {.dtype = dtype,
                                                    .device = device ? device : default_device()}));
          },
          "shape"_a, "device"_a.none(), "dtype"_a.none())
      .property("domain", "Whether the values are continuous or discrete.", domain_of,
                [domain_of](Box self, const std::string& domain) {
                  if (domain != domain_of(self))
                    fail(ErrorKind::Attribute,
                         "the domain of a spec follows its dtype: assign that");
                })
      .property(
          "low", "The least value of each element.", [](Box self) { return self->low(); },
          [](Box self, nb::handle low) {
            change_as(self, [&](BoxSpec& box) { box.set_bounds(exact_tensor(low), {}); });
          })
      .property(
          "high", "The greatest value of each element.", [](Box self) { return self->high(); },
          [](Box self, nb::handle high) {
            change_as(self, [&](BoxSpec& box) { box.set_bounds({}, exact_tensor(high)); });
          });
}

Ref<DiscreteSpec> make_discrete(const std::string& form, const Tensor& counts, Sizes shape,
                                const SpecOptions& options) {
  if (counts.is_floating_point())
    fail(ErrorKind::Type, form, ": the number of options must be an integer");
  if (form == "MultiCategorical") return multi_categorical(counts, as_ref(shape), options);
  if (form == "MultiOneHot")
    return multi_one_hot(as_sizes(to_python(counts)), as_ref(shape), options);
  if (form == "OneHot") return one_hot(counts.item<int64_t>(), as_ref(shape), options);
  return form == "Binary" ? binary(or_none(shape), options)
                          : categorical(counts.item<int64_t>(), or_none(shape), options);
}

void bind_discrete(const Type& type) {
  using Discrete = const Ref<DiscreteSpec>&;
  const auto update_mask = [](Discrete self, const std::optional<Tensor>& mask) {
    change_as(self, [&](DiscreteSpec& spec) { spec.update_mask(mask.value_or(Tensor())); });
  };
  type.def(
          "_initialise",
          [](nb::handle self, const std::string& form, nb::handle counts, Sizes shape,
             Device device, Dtype dtype) {
            initialise_spec(self, make_discrete(form, exact_tensor(counts), shape,
                                                {.dtype = dtype,
                                                 .device = device ? device : default_device()}));
          },
          "form"_a, "counts"_a, "shape"_a.none(), "device"_a.none(), "dtype"_a.none())
      .property("_counts", "The number of options of each choice.",
                [](Discrete self) { return c10::DimVector(self->counts()); })
      .property("_nvec", "The number of options of each element.",
                [](Discrete self) { return self->nvec(); })
      .property(
          "mask", "Which options are allowed, or None.",
          [](Discrete self) {
            return self->mask().defined() ? std::optional(self->mask()) : std::nullopt;
          },
          update_mask, "mask"_a.none())
      .def("update_mask", update_mask, "mask"_a.none(),
           "Sets which options are allowed, side by side in the last dimension. None allows all.")
      .def(
          "to_categorical_spec", [](Discrete self) { return self->to_categorical_spec(); },
          "The same choices as positions.")
      .def("to_one_hot_spec", &one_hot_spec_of, "The same choices, one-hot.")
      .def(
          "to_categorical",
          [](Discrete self, const Tensor& value, nb::handle safe) {
            check_if(safe, "to_categorical", self, value);
            return self->own_decode(value);
          },
          "val"_a, "safe"_a = nb::none(),
          "A value of this spec as positions. With `safe`, raises unless it is in the spec.")
      .def(
          "to_one_hot",
          [](Discrete self, const Tensor& value, nb::handle safe) {
            check_if(safe, "to_one_hot", self, value);
            return to_one_hot(self, value);
          },
          "val"_a, "safe"_a = nb::none(),
          "A value of this spec, one-hot. With `safe`, raises unless it is in the spec.");
}

std::vector<Ref<Spec>> as_members(nb::handle specs) {
  std::vector<Ref<Spec>> members;
  for (const nb::handle spec : nb::tuple(specs))
    members.push_back(spec.is_none() ? Ref<Spec>() : as_spec(spec));
  return members;
}

void bind_stacked(nb::module_& module) {
  using Stacked = const Ref<StackedSpec>&;
  Type(module, "StackedBase", "The compiled methods of Stacked.", &spec_type)
      .def(
          "_initialise",
          [](nb::handle self, nb::handle specs, int64_t dim) {
            std::vector<Ref<Spec>> members = as_members(specs);
            if (std::ranges::any_of(members, as_composite))
              fail(ErrorKind::Type, "Stacked takes leaf specs. Use StackedComposite.");
            const auto first = std::ranges::find_if(
                members, [](const Ref<Spec>& spec) { return static_cast<bool>(spec); });
            const size_t at =
                first != members.end() ? wrap_dim("Stacked", dim, (*first)->shape().size() + 1) : 0;
            initialise_spec(self, make_ref<StackedSpec>(std::move(members), at));
          },
          "specs"_a, "dim"_a)
      .property("dim", "The dimension of the stack.", [](Stacked self) { return self->dim(); })
      .property("_specs", "The members.",
                [](Stacked self) { return Any{nb::cast(self->members())}; });
  module.def(
      "stack_specs",
      [](nb::handle specs, int64_t dim) { return Any{wrap_spec(stack(as_members(specs), dim))}; },
      "specs"_a, "dim"_a);
  module.def(
      "consolidate_spec",
      [](Self spec, bool recurse) { return Any{wrap_spec(consolidate(clone(spec), recurse))}; },
      "spec"_a, "recurse"_a);
}

void bind_choice(nb::module_& module) {
  Type(module, "ChoiceBase", "The compiled methods of Choice.", &spec_type)
      .def(
          "_initialise",
          [](nb::handle self, const nb::list& choices) {
            std::vector<Ref<Spec>> options;
            for (const nb::handle choice : choices) {
              options.push_back(is_non_tensor(choice) ? make_ref<ConstantSpec>(as_container(choice))
                                                      : clone(as_spec(choice)));
            }
            initialise_spec(self, make_ref<ChoiceSpec>(std::move(options)));
          },
          "choices"_a)
      .property("choices", "The specs, or the non-tensor data, to choose from.",
                [](const Ref<ChoiceSpec>& self) {
                  nb::list choices;
                  for (const Ref<Spec>& option : self->choices()) {
                    const bool is_data = dynamic_cast<ConstantSpec*>(option.get()) != nullptr;
                    choices.append(is_data ? to_python(option->zero()) : wrap_spec(option));
                  }
                  return Any{std::move(choices)};
                });
}

}  // namespace

void bind_specs(nb::module_& module) {
  spec_type = Type(module, "TensorSpec",
                   "What values an entry may take: their shape, dtype, device and range.");
  bind_common(spec_type);
  bind_spec_shapes(spec_type);
  install_spec_host();
  bind_values(spec_type);
  bind_enumeration(spec_type);
  module.def(
      "fits_dtype",
      [](const Tensor& tensor, at::ScalarType dtype) { return narrowed(tensor, dtype).defined(); },
      "tensor"_a, "dtype"_a);
  bind_choice(module);
  bind_stacked(module);
  bind_box(Type(module, "BoxBase", "The compiled methods of Bounded and Unbounded.", &spec_type));
  bind_discrete(
      Type(module, "DiscreteBase", "The compiled methods of the specs of choices.", &spec_type));
  Type(module, "NonTensorBase", "The compiled methods of NonTensor.", &spec_type)
      .def(
          "_initialise",
          [](nb::handle self, const c10::DimVector& shape, Device device, Dtype dtype,
             nb::handle example, std::optional<int64_t> feature_dims) {
            initialise_spec(self, make_ref<NonTensorSpec>(
                                      shape, as_object(example),
                                      SpecOptions{.dtype = dtype, .device = device}, feature_dims));
          },
          "shape"_a, "device"_a.none(), "dtype"_a.none(), "example"_a.none(),
          "feature_dims"_a.none())
      .property("_feature_dims", "The `feature_dims` that the constructor got, or None.",
                [](const Ref<NonTensorSpec>& self) { return Any{nb::cast(self->feature_dims())}; })
      .property("example_data", "What samples hold.",
                [](const Ref<NonTensorSpec>& self) { return self->example(); });
}

}  // namespace tensorgrove::python
