#include "containers/bind.h"
#include "tensorgrove/ops/gradient.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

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

}  // namespace

void bind_gradients(const Type& type) {
  type.def(
          "detach", [](const TensorDict& self) { return detach(self); },
          "The same data, cut off from the autograd graph.")
      .def("detach_", &detach_, "Cuts every tensor off from the autograd graph, in place.")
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

}  // namespace tensorgrove::python
