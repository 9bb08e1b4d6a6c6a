#include <numeric>

#include "containers/bind.h"
#include "containers/output.h"
#include "runtime/scope.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/untraced.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/pad.h"
#include "tensorgrove/ops/rearrange.h"
#include "tensorgrove/ops/rebatch.h"

namespace tensorgrove::python {
namespace {

using Pieces = Tuple<TensorDict>;
using Dims = c10::DimVector;

/// A result that a `with` block reshapes back to the batch size of `self`.
Scoped undone_by_reshape(const TensorDict& result, const TensorDict& self) {
  return writing_back(result, self, [](const TensorDict& folded, const TensorDict& source) {
    return reshape(folded, source.batch_size());
  });
}

/// The count as a real tensor, whose value can be read even while torch.compile traces.
Tensor real_count(nb::handle count) {
  const int64_t value = as_size(count).guard_int(__FILE__, __LINE__);
  const leaf::Untraced untraced;
  return aten::scalar_tensor(value, at::kLong);
}

/// A shape given as separate sizes, as one sequence, or by a keyword. It is the last of the
/// `options` to be read, so any that remains is an error.
Shape as_batch(const nb::args& sizes, Options options) {
  std::optional<Shape> named;
  for (const char* keyword : {"shape", "size", "dims"}) {
    if (!named) named = options.get<Shape>(keyword);
  }
  options.finish();
  if (named) return *named;
  return sizes.size() == 1 && is_container(sizes[0]) ? as_container(sizes[0]).batch_size()
                                                     : shape_from_args(sizes);
}

Scoped reshaped(const TensorDict& self, const nb::args& sizes, const nb::kwargs& kwargs) {
  Options options("reshape", kwargs);
  const bool inplace = options.flag("inplace");
  return undone_by_reshape(
      maybe_in_place("reshape", self, inplace, reshape, as_batch(sizes, options)), self);
}

Scoped viewed(const TensorDict& self, const nb::args& sizes, const nb::kwargs& kwargs) {
  Options options("view", kwargs);
  if (sizes.size() != 1 || !is_dtype(sizes[0]))
    return undone_by_reshape(view(self, as_batch(sizes, options)), self);
  const std::optional<Shape> batch = options.get<Shape>("batch_size");
  options.finish();
  return Scoped{to_python(view(self, as_dtype(sizes[0]), batch))};
}

Scoped permuted(const TensorDict& self, const nb::args& sizes, const nb::kwargs& kwargs) {
  const Dims order = pinned(as_batch(sizes, {"permute", kwargs}));
  Dims places(order.size());
  std::iota(places.begin(), places.end(), 0);
  return undone_by<movedim>(permute(self, order), self, std::move(places), order);
}

void bind_reshapes(const Type& type) {
  type.def("reshape", &reshaped, "sizes"_a, "options"_a,
           "The same elements with another batch size; a view where possible.")
      .def("view", &viewed, "sizes"_a, "options"_a,
           "A view with another batch size, or of each tensor's bytes as another dtype.");
  for (const char* name : {"expand", "broadcast_to"}) {
    type.def(
        name,
        [=](const TensorDict& self, const nb::args& sizes, const nb::kwargs& kwargs) {
          return expand(self, as_batch(sizes, {name, kwargs}));
        },
        "sizes"_a, "options"_a,
        "A view that repeats dimensions of size one, and adds leading ones.");
  }
  type.def(
          "expand_as",
          [](const TensorDict& self, const Value& other) {
            return other.is_nested() ? expand_as(self, other.node()) : expand(self, other.shape());
          },
          "other"_a, "A view with the batch size of `other`, and the shapes of its tensors.")
      .def(
          "flatten",
          [](const TensorDict& self, std::optional<int64_t> first, std::optional<int64_t> last,
             bool inplace) {
            return undone_by_reshape(maybe_in_place("flatten", self, inplace, flatten,
                                                    first.value_or(0), last.value_or(-1)),
                                     self);
          },
          "start_dim"_a = nb::none(), "end_dim"_a = nb::none(), nb::kw_only(), "inplace"_a = false,
          "Merges a range of batch dimensions, by default all.")
      .def(
          "unflatten",
          [](const TensorDict& self, int64_t dim, const Shape& sizes, bool inplace) {
            return undone_by_reshape(
                maybe_in_place("unflatten", self, inplace, unflatten, dim, sizes), self);
          },
          "dim"_a, "unflattened_size"_a, nb::kw_only(), "inplace"_a = false,
          "Splits a batch dimension into several.")
      .def(
          "squeeze",
          [](const TensorDict& self, std::optional<int64_t> dim) {
            return undone_by_reshape(squeeze(self, dim), self);
          },
          "dim"_a = nb::none(),
          "Drops `dim` if its size is one; by default, all such batch dimensions.")
      .def(
          "unsqueeze",
          [](const TensorDict& self, int64_t dim) {
            return undone_by_reshape(unsqueeze(self, dim), self);
          },
          "dim"_a, "A view with a new batch dimension of size one.");
  for (const size_t rank : {1, 2, 3}) {
    type.def(
        c10::str("atleast_", rank, "d").c_str(),
        [=](const TensorDict& self) { return undone_by_reshape(atleast(self, rank), self); },
        "Adds leading batch dimensions of size one, until there are that many.");
  }
}

void bind_permutations(const Type& type) {
  type.def("permute", &permuted, "sizes"_a, "options"_a,
           "A view with the batch dimensions reordered.");
  const auto swap = [](const TensorDict& self, int64_t first, int64_t second) {
    return undone_by<transpose>(transpose(self, first, second), self, first, second);
  };
  const char* swap_doc = "A view with two batch dimensions swapped.";
  type.def("transpose", swap, "dim0"_a, "dim1"_a, swap_doc);
  for (const char* name : {"swapaxes", "swapdims"})
    type.def(name, swap, "axis0"_a, "axis1"_a, swap_doc);
  for (const char* name : {"movedim", "moveaxis"}) {
    type.def(
        name,
        [](const TensorDict& self, const Dims& from, const Dims& to) {
          return undone_by<movedim>(movedim(self, from, to), self, to, from);
        },
        "source"_a, "destination"_a, "A view with batch dimensions moved to other places.");
  }
}

Scoped flipped(const TensorDict& self, const Dims& dims) {
  return undone_by<flip>(flip(self, dims), self, dims);
}

Scoped rolled(const TensorDict& self, const Dims& shifts, const std::optional<Dims>& given,
              bool inplace) {
  const Dims dims = given.value_or(Dims());
  Dims back = shifts;
  for (int64_t& shift : back) shift = -shift;
  const TensorDict result = maybe_in_place("roll", self, inplace, roll, shifts, dims);
  return undone_by<roll>(result, self, back, dims);
}

TensorDict gathered(const TensorDict& self, int64_t dim, const Tensor& index, const Output& out,
                    bool inplace) {
  if (out && inplace) fail(ErrorKind::Value, "gather: pass out or inplace, not both");
  return maybe_into("gather", maybe_in_place("gather", self, inplace, gather, dim, index), out);
}

void bind_rearrangements(const Type& type) {
  type.def("flip", &flipped, "dims"_a, "A copy with batch dimensions reversed.")
      .def(
          "rot90",
          [](const TensorDict& self, int64_t turns, const Dims& dims) {
            return undone_by<rot90>(rot90(self, turns, dims), self, -(turns % 4), dims);
          },
          "k"_a = 1, "dims"_a = nb::make_tuple(0, 1),
          "A copy turned `k` times by a right angle, in the plane of two batch dimensions.")
      .def("roll", &rolled, "shifts"_a, "dims"_a = nb::none(), nb::kw_only(), "inplace"_a = false,
           "A copy with the rows shifted round.")
      .def(
          "repeat",
          [](const TensorDict& self, const nb::args& counts, bool inplace) {
            return maybe_in_place("repeat", self, inplace, repeat, pinned(shape_from_args(counts)));
          },
          "repeats"_a, "inplace"_a = false,
          "Copies of the batch, side by side along each dimension.")
      .def(
          "tile", [](const TensorDict& self, const Dims& counts) { return tile(self, counts); },
          "dims"_a, "Like `repeat`, with any number of counts.")
      .def(
          "repeat_interleave",
          [](const TensorDict& self, nb::handle counts, std::optional<int64_t> dim,
             nb::handle /*output_size*/, bool inplace) {
            const Tensor each = is_tensor(counts) ? as_tensor(counts) : real_count(counts);
            return maybe_in_place("repeat_interleave", self, inplace, repeat_interleave, each, dim);
          },
          "repeats"_a, "dim"_a = nb::none(), nb::kw_only(), "output_size"_a = nb::none(),
          "inplace"_a = false, "Each row repeated where it stands.")
      .def("gather", &gathered, "dim"_a, "index"_a, "out"_a = nb::none(), nb::kw_only(),
           "inplace"_a = false, "`torch.gather` along a batch dimension.")
      .def(
          "masked_select",
          [](const TensorDict& self, const Tensor& mask, bool inplace) {
            return maybe_in_place("masked_select", self, inplace, masked_select, mask);
          },
          "mask"_a, nb::kw_only(), "inplace"_a = false,
          "The elements where `mask` holds, along one dimension.")
      .def(
          "pad",
          [](const TensorDict& self, const Dims& widths, nb::handle value, bool inplace,
             bool /*safe*/) {
            return maybe_in_place("pad", self, inplace, pad, widths, as_scalar(value));
          },
          "pad_size"_a, "value"_a = 0.0, "inplace"_a = false, "safe"_a = true,
          "Pads before and after the first batch dimension, then the second, and so on. Non-tensor "
          "data gets None.");
  for (const auto& [name, dim] : {std::pair{"flipud", 0}, {"fliplr", 1}}) {
    type.def(
        name,
        [op = name, along = dim](const TensorDict& self) {
          wrap_dim(op, along, self.dim(), ErrorKind::Runtime);
          return flipped(self, {along});
        },
        dim == 0 ? "The same as `flip(0)`." : "The same as `flip(1)`.");
  }
}

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) ||
         (is_tensor(object) && as_tensor(object).dim() > 0);
}

void bind_splits(const Type& type) {
  type.def(
          "unbind", [](const TensorDict& self, int64_t dim) { return Pieces{unbind(self, dim)}; },
          "dim"_a = 0, "A view for each position along `dim`.")
      .def(
          "split",
          [](const TensorDict& self, nb::handle size, int64_t dim) {
            return Pieces{is_sequence(size) ? split_with_sizes(self, as_shape(size), dim)
                                            : split(self, as_size(size), dim)};
          },
          "split_size"_a, "dim"_a = 0,
          "Views of consecutive pieces, of one size or of each size in a list.")
      .def(
          "chunk",
          [](const TensorDict& self, int64_t count, int64_t dim) {
            return Pieces{chunk(self, count, dim)};
          },
          "chunks"_a, "dim"_a = 0, "At most `chunks` views of consecutive pieces.")
      .def(
          "tensor_split",
          [](const TensorDict& self, nb::handle cuts, int64_t dim) {
            return Pieces{is_sequence(cuts)
                              ? tensor_split(self, as_shape(cuts), dim)
                              : tensor_split(self, pinned(as_size(cuts)).front(), dim)};
          },
          "indices_or_sections"_a, "dim"_a = 0,
          "Exactly that many views, or those between the given positions.")
      .def("narrow", &narrow, "dim"_a, "start"_a, "length"_a,
           "A view of `length` positions from `start` on.");
}

}  // namespace

void bind_shapes(const Type& type) {
  bind_reshapes(type);
  bind_permutations(type);
  bind_rearrangements(type);
  bind_splits(type);
  type.def(
          "_hide_dim",
          [](const TensorDict& self, int64_t dim, nb::handle hide) {
            return hide_dim(
                self, dim, [&](const Tensor& tensor) -> Tensor { return as_tensor(hide(tensor)); });
          },
          "dim"_a, "hide"_a)
      .def(
          "_show_dim",
          [](const TensorDict& self, int64_t dim, const SymInt& size, nb::handle show) {
            return show_dim(self, dim, size, [&](const Tensor& tensor) -> Tensor {
              return as_tensor(show(tensor));
            });
          },
          "dim"_a, "size"_a, "show"_a);
}

}  // namespace tensorgrove::python
