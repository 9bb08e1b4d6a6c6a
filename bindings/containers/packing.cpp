#include "containers/bind.h"
#include "tensorgrove/ops/pack.h"

namespace tensorgrove::python {
namespace {

/// `layout` has the attributes of the Python class PackLayout.
PackLayout as_pack_layout(nb::handle layout) {
  PackLayout own{.dim = load<int64_t>(layout.attr("dim")),
                 .device = load<std::optional<at::Device>>(layout.attr("device")),
                 .tag = as_tag(layout.attr("cls"))};
  const auto shapes = load<std::vector<Shape>>(layout.attr("shapes"));
  const auto paths = load<std::vector<Path>>(layout.attr("keys"));
  if (shapes.size() != paths.size())
    fail(ErrorKind::Value, "a layout has ", paths.size(), " keys, but ", shapes.size(), " shapes");
  for (size_t at = 0; at < paths.size(); ++at)
    own.leaves.push_back({.path = paths[at], .features = shapes[at]});
  for (const nb::handle nested : layout.attr("nested"))
    own.nested.push_back(
        {.path = as_path(nested[0]), .batch = as_shape(nested[1]), .tag = as_tag(nested[2])});
  return own;
}

Any pack_layout_fields(const TensorDict& self, int64_t dim) {
  const PackLayout layout = pack_layout(self, dim);
  nb::list keys;
  nb::list shapes;
  nb::list nested;
  for (const PackLayout::Leaf& own : layout.leaves) {
    keys.append(own.path);
    shapes.append(own.features);
  }
  for (const PackLayout::Nested& own : layout.nested)
    nested.append(nb::make_tuple(own.path, own.batch, own.tag));
  return {nb::make_tuple(keys, shapes, layout.dim, nested, layout.device, layout.tag)};
}

Any join_all_tensors(const TensorDict& self, int64_t dim, nb::handle sorted, nb::handle out,
                     Joining joining) {
  std::vector<Path> paths;
  if (sorted.is_none() || PyBool_Check(sorted.ptr())) {
    for (Item& item :
         items(self, {.nested = true,
                      .leaves_only = true,
                      .order = is_true(sorted) ? WalkOrder::Sorted : WalkOrder::ParentsFirst,
                      .outline = true}))
      paths.push_back(std::move(item.path));
  } else {
    paths = load<std::vector<Path>>(sorted);
  }
  const nb::object joined = to_python(join_tensors(self, paths, dim, joining));
  return {out.is_none() ? joined : out.attr("resize_as_")(joined).attr("copy_")(joined)};
}

}  // namespace

void bind_packing(nb::module_& module, const Type& type) {
  type.def("_pack_layout", &pack_layout_fields, "dim"_a)
      .def(
          "_pack",
          [](const TensorDict& self, nb::handle layout) {
            return pack(self, as_pack_layout(layout));
          },
          "layout"_a);
  module.def(
      "unpack",
      [](const Tensor& flat, nb::handle layout) { return unpack(flat, as_pack_layout(layout)); },
      "flat"_a, "layout"_a);
  for (const auto& [verb, how] : {std::pair{"cat", Joining::Cat}, {"stack", Joining::Stack}}) {
    type.def(
            c10::str(verb, "_tensors").c_str(),
            [joining = how](const TensorDict& self, const nb::args& keys, const Path& out_key,
                            int64_t dim, bool keep) {
              const auto paths = paths_in(keys);
              return modify(self, paths, [&](const TensorDict& td) {
                join_tensors_(td, paths, out_key, dim, joining, keep);
              });
            },
            "keys"_a, "out_key"_a, "dim"_a = 0, "keep_entries"_a = false,
            "Joins the tensors under `keys` into one under `out_key`, in place.")
        .def(
            c10::str(verb, "_from_tensordict").c_str(),
            [joining = how](const TensorDict& self, int64_t dim, nb::handle sorted,
                            nb::handle out) {
              return join_all_tensors(self, dim, sorted, out, joining);
            },
            "dim"_a = 0, nb::kw_only(), "sorted"_a = nb::none(), "out"_a = nb::none(),
            "All tensors joined into one. `sorted` is True, or their keys in order.");
  }
}

}  // namespace tensorgrove::python
