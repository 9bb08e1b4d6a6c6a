#include "runtime/non_tensor_state.h"

#include "runtime/casters.h"
#include "tensorgrove/leaf/relink.h"

namespace tensorgrove::python {

nb::object get_payload(const TensorDict& td) {
  if (td->kind() != Node::Kind::NonTensor) return nb::none();
  const NonTensorNode& leaf = as_non_tensor(td);
  return leaf.is_stack() ? nb::cast(leaf.array().items()) : nb::make_tuple(leaf.front());
}

void set_payload(const TensorDict& td, nb::handle payload) {
  if (payload.is_none()) return;
  std::vector<Object> items = as_object_list(payload);
  if (PyTuple_Check(payload.ptr()) && items.size() == 1) {
    as_non_tensor(td).set_array(
        ObjectArray(items.front(), concrete(td.batch_size()).value_or(c10::IntArrayRef())));
  } else {
    as_non_tensor(td).set_array(ObjectArray(std::move(items), pinned(td.batch_size())));
  }
}

nb::object get_listed(const TensorDict& td) {
  if (td->kind() != Node::Kind::NonTensor || !as_non_tensor(td).is_stack()) return nb::none();
  const DimSet listed = as_non_tensor(td).array().listed();
  nb::list dims;
  for (size_t dim = 0; dim < td.dim(); ++dim) {
    if (listed.has(dim)) dims.append(dim);
  }
  return dims.size() == td.dim() ? nb::none() : nb::object(nb::tuple(dims));
}

void set_listed(const TensorDict& td, nb::handle dims) {
  if (dims.is_none()) return;
  DimSet listed;
  for (const nb::handle dim : dims) listed.add(nb::cast<size_t>(dim));
  NonTensorNode& leaf = as_non_tensor(td);
  leaf.set_array(leaf.array().listing(listed));
}

nb::object get_origin(const TensorDict& /*td*/) { return nb::bool_(true); }

void set_origin(const TensorDict& /*td*/, nb::handle views) {
  if (!PyTuple_Check(views.ptr())) return;
  for (const nb::handle link : views) {
    const TensorDict copy = as_container(link[0]);
    const TensorDict source = as_container(link[1]);
    const Layout layout{.sizes = pinned(copy.batch_size()),
                        .strides = pinned(as_shape(link[3])),
                        .offset = nb::cast<int64_t>(link[2])};
    NonTensorNode& leaf = as_non_tensor(copy);
    if (auto view = leaf::relinked(leaf.array(), as_non_tensor(source).array(), layout))
      leaf.set_array(std::move(*view));
  }
}

nb::object origin_in(const TensorDict& view, const TensorDict& source) {
  if (!as_non_tensor(view).has_layout() || !as_non_tensor(source).has_layout()) return nb::none();
  const ObjectArray array = as_non_tensor(view).array();
  if (!array.has_cells_of(as_non_tensor(source).array())) return nb::bool_(false);
  return nb::make_tuple(array.layout().offset, tuple_of(array.layout().strides));
}

}  // namespace tensorgrove::python
