#include <numeric>

#include "containers/bind.h"
#include "containers/output.h"
#include "tensorgrove/ops/partition.h"
#include "tensorgrove/ops/reduce.h"

namespace tensorgrove::python {
namespace {

Reduction as_reduction(const char* op, nb::handle dim, nb::handle keepdim) {
  Reduction reduction{.name = op, .keepdim = is_true(keepdim)};
  if (PyUnicode_Check(dim.ptr())) {
    if (as_string(dim) != "feature")
      fail(ErrorKind::Value, op, ": dim must be integers or \"feature\", got ",
           nb::repr(dim).c_str());
    reduction.over = Over::Features;
  } else if (!dim.is_none()) {
    reduction.over = Over::Dims;
    reduction.dims = as_sizes(dim);
  }
  return reduction;
}

TensorDict with_new_keys(const TensorDict& td, nb::handle key_transform) {
  if (!key_transform.is_valid()) return td;
  std::vector<Renaming> mapping;
  for (const Item& item :
       items(td, {.nested = true, .leaves_only = true, .is_leaf = is_any_leaf, .outline = true})) {
    Path renamed;
    for (const Key& part : item.path) renamed = renamed / as_path(key_transform(to_python(part)));
    mapping.emplace_back(item.path, std::move(renamed));
  }
  return rename_keys(td, mapping);
}

/// Runs `reduction` with the options that all reductions share.
Any run_reduction(const TensorDict& self, Reduction reduction, Options& options) {
  if (const auto dtype = options.get<at::ScalarType>("dtype"))
    reduction.keywords.push_back({.name = "dtype", .value = *dtype});
  if (const nb::handle correction = options.given("correction"))
    reduction.keywords.push_back({.name = "correction", .value = as_scalar(correction)});
  const bool together = options.flag("reduce");
  const nb::handle key_transform = options.given("key_transform");
  const Output out = options.get<Output>("out").value_or(Output());
  options.finish();
  if (together && out)
    fail(ErrorKind::Value, reduction.name, ": reduce=True gives one tensor, so it cannot fill out");
  if (together) return {to_python(reduce_together(self, reduction).front())};
  return {to_python(
      maybe_into(reduction.name, with_new_keys(reduce(self, reduction), key_transform), out))};
}

void bind_reduction(const Type& type, const char* op) {
  const std::string doc =
      c10::str("`torch.", op,
               "` of each tensor: of all its elements, along batch dimensions, or with "
               "`dim=\"feature\"` along the others. With `reduce=True`, of all tensors as one.");
  type.def(
      op,
      [=](const TensorDict& self, nb::handle dim, nb::handle keepdim, const nb::kwargs& kwargs) {
        Options options(op, kwargs);
        return run_reduction(self, as_reduction(op, dim, keepdim), options);
      },
      "dim"_a = nb::none(), "keepdim"_a.none() = false, "options"_a, doc.c_str());
}

Any values_and_indices(const char* op, const Value& values, const Value& indices) {
  return {torch_module().attr("return_types").attr(op)(nb::make_tuple(values, indices))};
}

void bind_extreme(const Type& type, const char* op, const char* values_only) {
  type.def(
      op,
      [=](const TensorDict& self, nb::handle dim, nb::handle keepdim, const nb::kwargs& kwargs) {
        Options options(op, kwargs);
        const Reduction reduction = as_reduction(values_only, dim, keepdim);
        if (!options.flag("return_indices", true) || reduction.over != Over::Dims)
          return run_reduction(self, reduction, options);
        const bool together = options.flag("reduce");
        options.finish();
        if (reduction.dims.size() != 1)
          fail(ErrorKind::Type, op, ": indices need exactly one dimension");
        if (together) {
          const Tensors both = reduce_together(self, as_reduction(op, dim, keepdim));
          return values_and_indices(op, both.front(), both.back());
        }
        const Extremes found = extremes(op, self, reduction.dims[0], reduction.keepdim);
        return values_and_indices(op, found.values, found.indices);
      },
      "dim"_a = nb::none(), "keepdim"_a.none() = false, "options"_a,
      "The extreme of each tensor. Along a dimension it comes with its indices, unless "
      "`return_indices=False`.");
}

void bind_running_extreme(const Type& type, const char* op) {
  type.def(
      op,
      [=](const TensorDict& self, int64_t dim, nb::handle together, bool return_indices) {
        const auto along = static_cast<int64_t>(wrap_dim(op, dim, self.dim()));
        if (is_true(together)) {
          const nb::object both = to_python(cat_leaves(op, self, along)).attr(op)(along);
          return Any{return_indices ? both : both.attr("values")};
        }
        const Extremes found = running_extremes(op, self, dim);
        return return_indices ? values_and_indices(op, found.values, found.indices)
                              : Any{to_python(found.values)};
      },
      "dim"_a, nb::kw_only(), "reduce"_a = nb::none(), "return_indices"_a = true,
      "The running extreme of each tensor along a batch dimension.");
}

Any quantile(const TensorDict& self, nb::handle q, nb::handle dim, nb::handle keepdim,
             const nb::kwargs& kwargs) {
  Options options("quantile", kwargs);
  const std::string interpolation = options.get<std::string>("interpolation").value_or("linear");
  Reduction reduction = as_reduction("quantile", dim, keepdim);
  reduction.keywords = {{.name = "q",
                         .value = is_tensor(q) ? HostArg(as_tensor(q))
                                               : HostArg(at::Scalar(as_scalar(q).toDouble()))},
                        {.name = "interpolation", .value = std::string_view(interpolation)}};
  return run_reduction(self, reduction, options);
}

TensorDict logsumexp_over(const TensorDict& self, const std::optional<c10::DimVector>& given,
                          bool keepdim, const Output& out) {
  c10::DimVector dims = given.value_or(c10::DimVector(self.dim()));
  if (!given) std::iota(dims.begin(), dims.end(), 0);
  for (const int64_t dim : dims) wrap_dim("logsumexp", dim, self.dim(), ErrorKind::Value);
  return maybe_into("logsumexp", logsumexp(self, dims, keepdim), out);
}

}  // namespace

void bind_reductions(const Type& type) {
  for (const char* op : {TENSORGROVE_REDUCTIONS(TENSORGROVE_QUOTED)}) bind_reduction(type, op);
  bind_extreme(type, "min", "amin");
  bind_extreme(type, "max", "amax");
  bind_running_extreme(type, "cummin");
  bind_running_extreme(type, "cummax");
  type.def("quantile", &quantile, "q"_a, "dim"_a = nb::none(), "keepdim"_a.none() = false,
           "options"_a,
           "`torch.quantile` of each tensor, with the dimensions of `sum`. Several quantiles make "
           "a first batch dimension.")
      .def(
          "norm",
          [](const TensorDict& self, const nb::kwargs& kwargs) {
            Options options("norm", kwargs);
            return run_reduction(
                self, {.name = "norm", .keywords = {{.name = "p", .value = at::Scalar(2)}}},
                options);
          },
          "options"_a, "The Euclidean norm of each tensor.")
      .def("logsumexp", &logsumexp_over, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(),
           "out"_a = nb::none(),
           "`torch.logsumexp` of each tensor along batch dimensions, by default all.")
      .def("softmax", &softmax, "dim"_a, "dtype"_a = nb::none(),
           "`torch.softmax` of each tensor along a batch dimension.")
      .def(
          "all",
          [](const TensorDict& self, std::optional<int64_t> dim) {
            return Any{dim ? to_python(all(self, *dim)) : nb::bool_(all(self))};
          },
          "dim"_a = nb::none(),
          "Whether all elements are non-zero; with `dim`, for each leaf along that dimension.")
      .def(
          "any",
          [](const TensorDict& self, std::optional<int64_t> dim) {
            return Any{dim ? to_python(any(self, *dim)) : nb::bool_(any(self))};
          },
          "dim"_a = nb::none(),
          "Whether any element is non-zero; with `dim`, for each leaf along that dimension.");
}

}  // namespace tensorgrove::python
