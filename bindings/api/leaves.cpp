#include "api/api.h"
#include "runtime/paths.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/admit.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/create.h"
#include "tensorgrove/ops/gradient.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/storage/consolidated.h"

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
    set_names(result, names.is_none() ? std::vector<Name>(result.dim()) : as_names(names));
  options.finish();
  return result;
}

Creation as_creation(const char* op, const nb::kwargs& kwargs, nb::handle fill = {}) {
  Options options(op, kwargs);
  Creation creation{.dtype = options.get<at::ScalarType>("dtype"),
                    .device = options.get<at::Device>("device"),
                    .requires_grad = options.flag("requires_grad"),
                    .empty_lazy = options.flag("empty_lazy")};
  if (fill.is_valid() && !fill.is_none()) creation.fill = as_scalar(fill);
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
  for (const char* op : {"new_zeros", "new_ones", "new_empty"}) {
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
  for (const char* op :
       {"zeros_like", "ones_like", "empty_like", "full_like", "rand_like", "randn_like"}) {
    type.def(
        c10::str("_", op).c_str(),
        [=](const TensorDict& self, nb::handle fill, const nb::kwargs& kwargs) {
          return create_like(op, self, as_creation(op, kwargs, fill));
        },
        "fill_value"_a = nb::none(), "options"_a);
  }
  type.def(
          "new_full",
          [](const TensorDict& self, const Shape& size, nb::handle fill, const nb::kwargs& kwargs) {
            return create("new_full", self, size, as_creation("new_full", kwargs, fill));
          },
          "size"_a, "fill_value"_a, "options"_a, "Like `new_zeros`, with another value.")
      .def(
          "new_tensor",
          [](const TensorDict& self, const Value& data, const nb::kwargs& kwargs) {
            return new_tensor(self, data, as_creation("new_tensor", kwargs));
          },
          "data"_a, "options"_a, "A copy of `data` in the dtype and on the device of each tensor.")
      .def("empty", &emptied, "recurse"_a = false, "options"_a,
           "A tensordict like this one with no leaves. `batch_size`, `device` and `names` can be "
           "changed.");
}

void backward(const TensorDict& self, nb::handle gradient, nb::handle retain_graph,
              nb::handle create_graph, nb::handle inputs) {
  const BackwardArguments arguments =
      backward_arguments(self, gradient.is_none() ? TensorDict() : as_container(gradient));
  // Through Python, which lets go of the GIL and keeps torch's hooks.
  torch_module()
      .attr("autograd")
      .attr("backward")(
          arguments.tensors, gradient.is_none() ? nb::none() : nb::cast(arguments.gradients),
          retain_graph, create_graph,
          "inputs"_a = is_container(inputs) ? nb::cast(tensors_of(as_container(inputs)))
                                            : nb::borrow(inputs));
}

void bind_gradients(const Type& type) {
  type.def(
          "detach", [](const TensorDict& self) { return detach(self); },
          "The same data, cut off from the autograd graph.")
      .def(
          "detach_",
          [](const TensorDict& self) {
            for (const Tensor& tensor : tensors_of(self)) {
              if (tensor.requires_grad() && tensor.is_view())
                fail(ErrorKind::Runtime,
                     "detach_: a view cannot be detached in place; use detach()");
            }
            for (const Tensor& tensor : tensors_of(self)) {
              if (tensor.requires_grad()) tensor.detach_();
            }
            return self;
          },
          "Cuts every tensor off from the autograd graph, in place.")
      .property("data", "The same memory, unknown to autograd.", &data,
                [](const TensorDict& self, nb::handle source) {
                  update_(data(self), data(as_source("data", source)));
                })
      .property(
          "grad", "The gradient of each tensor that has one.", &grad,
          [](const TensorDict& self, const std::optional<TensorDict>& gradients) {
            set_grad(self, gradients.value_or(TensorDict()));
          },
          "gradients"_a.none())
      .def("requires_grad_", &requires_grad_, "requires_grad"_a = true,
           "Sets whether every tensor requires a gradient.")
      .def("zero_grad", &zero_grad, "set_to_none"_a = true,
           "Removes every tensor's gradient, or zeroes it.")
      .def("backward", &backward, "gradient"_a = nb::none(), "retain_graph"_a = nb::none(),
           "create_graph"_a = false, "inputs"_a = nb::none(),
           "One backward pass from all tensors that require a gradient. `gradient` has the same "
           "keys.")
      .def(
          "_backward_arguments",
          [](const TensorDict& self, const std::optional<TensorDict>& gradient) {
            const BackwardArguments arguments =
                backward_arguments(self, gradient.value_or(TensorDict()));
            return Any{nb::make_tuple(arguments.tensors, arguments.gradients)};
          },
          "gradient"_a.none())
      .def("_tensors", &tensors_of)
      .def(
          "_with_tensors",
          [](const TensorDict& self, const std::vector<std::optional<Tensor>>& given) {
            std::vector<Tensor> tensors;
            tensors.reserve(given.size());
            for (const std::optional<Tensor>& tensor : given)
              tensors.push_back(tensor.value_or(Tensor()));
            return with_tensors(self, tensors);
          },
          "tensors"_a);
}

TensorDict shared(const TensorDict& self) {
  return share_memory_(self,
                       [](const Tensor& tensor) { to_python(tensor).attr("share_memory_")(); });
}

TensorDict consolidated(const TensorDict& self, const std::optional<std::filesystem::path>& file,
                        const std::optional<at::Device>& device, bool non_blocking, bool inplace,
                        bool share, bool pin) {
  if (is_consolidated(self) && !file && !device && !share && !pin) return self;
  if (file && (pin || (device && !device->is_cpu())))
    fail(ErrorKind::Runtime, "consolidate: a file is on the CPU, and cannot be pinned");
  TensorDict result =
      file ? storage::save_consolidated(self, *file)
           : consolidate(self, {.device = device, .pin_memory = pin, .non_blocking = non_blocking});
  if (inplace) {
    const Placement placement = result->placement();
    result = lock_(become("consolidate", self, unlock_(result)));
    result->placement() = placement;
  }
  return share ? shared(result) : result;
}

void bind_placement(const Type& type) {
  type.def("_consolidate", &consolidated, "filename"_a.none(), "device"_a.none(), "non_blocking"_a,
           "inplace"_a, "share_memory"_a, "pin_memory"_a)
      .def("is_consolidated", &is_consolidated,
           "Whether all tensors are views of one buffer, as `consolidate` makes them.")
      .def("share_memory_", &shared, "Moves every tensor to shared memory, and locks.")
      .def("is_shared", &is_shared,
           "Whether other processes that get this tensordict see its writes.")
      .def(
          "pin_memory",
          [](const TensorDict& self, nb::handle /*num_threads*/, bool inplace) {
            return delivered("pin_memory", self, pin_memory(self), inplace);
          },
          "num_threads"_a = nb::none(), "inplace"_a = false, "Every tensor in page-locked memory.")
      .def(
          "pin_memory_",
          [](const TensorDict& self, nb::handle /*num_threads*/) {
            return become("pin_memory_", self, pin_memory(self));
          },
          "num_threads"_a.none() = 0, "The same in place.")
      .def(
          "record_stream",
          [](const TensorDict& self, nb::handle stream) {
            for (const Tensor& tensor : tensors_of(self))
              to_python(tensor).attr("record_stream")(stream);
            return self;
          },
          "stream"_a, "Marks every tensor as in use by a CUDA stream.");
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
            return delivered("contiguous", self, contiguous(self, canonical), inplace);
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
  bind_gradients(type);
  bind_placement(type);
}

}  // namespace tensorgrove::python
