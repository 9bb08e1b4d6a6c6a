#include "containers/bind.h"
#include "tensorgrove/ops/create.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove::python {
namespace {

TensorDict emptied(const TensorDict& self, bool recurse, const nb::kwargs& kwargs) {
  Options options("empty", kwargs);
  TensorDict result = empty(self, recurse);
  if (const auto batch = options.get<Shape>("batch_size");
      batch && !same_shape(*batch, result.batch_size())) {
    result = dense(result);
    set_batch_size(result, *batch);
  }
  if (const nb::handle device = options.take("device"))
    result = device.is_none() ? clear_device_(result) : to(result, {.device = as_device(device)});
  if (const nb::handle names = options.take("names"))
    set_names(result, as_names(names, result.dim()));
  options.finish();
  return result;
}

Creation as_creation(const char* op, const nb::kwargs& kwargs,
                     std::optional<at::Scalar> fill = {}) {
  Options options(op, kwargs);
  Creation creation{.fill = std::move(fill),
                    .dtype = options.get<at::ScalarType>("dtype"),
                    .device = options.get<at::Device>("device"),
                    .requires_grad = options.flag("requires_grad"),
                    .empty_lazy = options.flag("empty_lazy")};
  if (const nb::handle layout = options.given("layout"))
    creation.keywords.push_back({.name = "layout", .value = as_layout(layout)});
  if (const nb::handle format = options.given("memory_format"))
    creation.keywords.push_back({.name = "memory_format", .value = as_memory_format(format)});
  if (options.flag("pin_memory"))
    creation.keywords.push_back({.name = "pin_memory", .value = true});
  options.finish();
  return creation;
}

void bind_creation(const Type& type) {
  for (const char* op : {TENSORGROVE_NEW(TENSORGROVE_QUOTED)}) {
    type.def(
        op,
        [=](const TensorDict& self, const nb::args& sizes, nb::handle size,
            const nb::kwargs& kwargs) {
          return create(op, self, size.is_none() ? shape_from_args(sizes) : as_shape(size),
                        as_creation(op, kwargs));
        },
        "sizes"_a, "size"_a = nb::none(), "options"_a,
        "New tensors with the same keys, dtypes and features, and another batch size.");
  }
  for (const char* op : {"full_like", TENSORGROVE_LIKE(TENSORGROVE_QUOTED)}) {
    type.def(
        c10::str("_", op).c_str(),
        [=](const TensorDict& self, const std::optional<at::Scalar>& fill,
            const nb::kwargs& kwargs) {
          return create_like(op, self, as_creation(op, kwargs, fill));
        },
        "fill_value"_a = nb::none(), "options"_a);
  }
  type.def(
          "new_full",
          [](const TensorDict& self, const Shape& size, const at::Scalar& fill,
             const nb::kwargs& kwargs) {
            return create("new_full", self, size, as_creation("new_full", kwargs, fill));
          },
          "size"_a, "fill_value"_a, "options"_a, "Like `new_zeros`, with another value.")
      .def(
          "new_tensor",
          [](const TensorDict& self, nb::handle data, const nb::kwargs& kwargs) {
            return new_tensor(self, as_value_for(self, data), as_creation("new_tensor", kwargs));
          },
          "data"_a, "options"_a, "A copy of `data` in the dtype and on the device of each tensor.")
      .def("empty", &emptied, "recurse"_a = false, "options"_a,
           "A tensordict like this one with no leaves. `batch_size`, `device` and `names` can be "
           "changed.");
}

}  // namespace

void bind_leaves(const Type& type) {
  type.def(
          "clone",
          [](const TensorDict& self, bool recurse) { return recurse ? clone(self) : copy(self); },
          "recurse"_a = true,
          "A deep copy. Without `recurse`, new tensordicts that hold the same leaves.")
      .def(
          "copy", [](const TensorDict& self) { return copy(self); },
          "New tensordicts at every level, holding the same leaves.")
      .def(
          "contiguous",
          [](const TensorDict& self, bool canonical, bool inplace) {
            return maybe_in_place("contiguous", self, inplace, contiguous, canonical);
          },
          nb::kw_only(), "canonical"_a = false, "inplace"_a = false,
          "Every tensor made contiguous, and every lazy stack dense.")
      .def(
          "to_tensordict",
          [](const TensorDict& self, nb::handle retain_none) {
            return to_tensordict(self, is_true(retain_none));
          },
          nb::kw_only(), "retain_none"_a = nb::none(),
          "A deep copy that is a plain, dense TensorDict at every level.")
      .def(
          "zero_", [](const TensorDict& self) { return zero_(self); },
          "Zeroes every tensor in place.");
  bind_creation(type);
}

}  // namespace tensorgrove::python
