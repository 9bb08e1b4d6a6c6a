#include "api/api.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/rebatch.h"

namespace tensorgrove::python {
namespace {

using Pieces = Tuple<TensorDict>;

/// Binds a method that takes a shape as separate sizes, as one sequence, or by its `keyword`.
void bind_with_shape(const Type& type, const char* name, const char* keyword,
                     TensorDict (*operation)(const TensorDict&, ShapeRef), const char* doc) {
  type.def(
      name,
      [=](const TensorDict& self, const nb::args& sizes, nb::handle named) {
        if (sizes.size() == 1 && is_container(sizes[0]))
          return operation(self, Shape(as_container(sizes[0]).batch_size()));
        return operation(self, named.is_none() ? shape_from_args(sizes) : as_shape(named));
      },
      "sizes"_a, nb::arg(keyword) = nb::none(), doc);
}

void bind_join(const Type& type, const char* name,
               TensorDict (*join)(c10::ArrayRef<TensorDict>, int64_t)) {
  // A method of the first part, so that torch.compile treats it like any other.
  type.def(
      name,
      [=](const TensorDict& /*self*/, const std::vector<TensorDict>& parts, int64_t dim,
          const std::optional<TensorDict>& out) {
        return out ? write_out(name + 1, *out, join(parts, dim)) : join(parts, dim);
      },
      "parts"_a, "dim"_a, "out"_a.none());
}

}  // namespace

void bind_shapes(const Type& type) {
  bind_with_shape(type, "reshape", "shape", reshape,
                  "The same elements with another batch size; a view where possible.");
  bind_with_shape(type, "view", "size", view, "A view with another batch size.");
  bind_with_shape(type, "expand", "shape", expand,
                  "A view that repeats dimensions of size one, and adds leading ones.");
  bind_with_shape(
      type, "permute", "dims",
      [](const TensorDict& td, ShapeRef dims) { return permute(td, pinned(dims)); },
      "A view with the batch dimensions reordered.");
  type.def(
          "flatten",
          [](const TensorDict& self, std::optional<int64_t> first, std::optional<int64_t> last) {
            return flatten(self, first.value_or(0), last.value_or(-1));
          },
          "start_dim"_a = nb::none(), "end_dim"_a = nb::none(),
          "Merges a range of batch dimensions, by default all.")
      .def(
          "unflatten",
          [](const TensorDict& self, int64_t dim, const Shape& sizes) {
            return unflatten(self, dim, sizes);
          },
          "dim"_a, "unflattened_size"_a, "Splits a batch dimension into several.")
      .def("squeeze", &squeeze, "dim"_a = nb::none(),
           "Drops `dim` if its size is one; by default, all such batch dimensions.")
      .def("unsqueeze", &unsqueeze, "dim"_a, "A view with a new batch dimension of size one.")
      .def("transpose", &transpose, "dim0"_a, "dim1"_a, "A view with two batch dimensions swapped.")
      .def(
          "unbind", [](const TensorDict& self, int64_t dim) { return Pieces{unbind(self, dim)}; },
          "dim"_a = 0, "A view for each position along `dim`.")
      .def(
          "split",
          [](const TensorDict& self, nb::handle size, int64_t dim) {
            const bool has_sizes = PyList_Check(size.ptr()) || PyTuple_Check(size.ptr());
            return Pieces{has_sizes ? split_with_sizes(self, as_shape(size), dim)
                                    : split(self, as_size(size), dim)};
          },
          "split_size"_a, "dim"_a = 0,
          "Views of consecutive pieces, of one size or of each size in a list.")
      .def(
          "chunk",
          [](const TensorDict& self, int64_t count, int64_t dim) {
            return Pieces{chunk(self, count, dim)};
          },
          "chunks"_a, "dim"_a = 0, "At most `chunks` views of consecutive pieces.");
  bind_join(type, "_stack", stack);
  bind_join(type, "_cat", cat);
}

}  // namespace tensorgrove::python
