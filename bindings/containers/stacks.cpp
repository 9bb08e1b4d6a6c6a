#include "containers/bind.h"
#include "containers/output.h"
#include "tensorgrove/core/settings.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/partition.h"
#include "tensorgrove/ops/ragged.h"
#include "tensorgrove/ops/rows.h"

// Functions of several containers are bound as methods of the first, so that torch.compile traces
// them as it does other methods.
namespace tensorgrove::python {
namespace {

using Parts = std::vector<TensorDict>;

void bind_join(const Type& type, const char* name,
               TensorDict (*join)(c10::ArrayRef<TensorDict>, int64_t)) {
  type.def(
      name,
      [=](const TensorDict& /*self*/, const Parts& parts, int64_t dim, const Output& out) {
        return maybe_into(name + 1, join(parts, dim), out);
      },
      "parts"_a, "dim"_a, "out"_a.none());
}

void bind_members(const Type& type) {
  type.def(
          "_lazy_stack",
          [](const TensorDict& /*self*/, Parts parts, int64_t dim, const Output& out,
             nb::handle name, bool strict_shape) {
            return maybe_into("lazy_stack",
                              lazy_stack(std::move(parts), dim,
                                         {.name = as_name(name), .strict_shape = strict_shape}),
                              out);
          },
          "parts"_a, "dim"_a, "out"_a.none(), "name"_a.none(), "strict_shape"_a)
      .def(
          "_insert",
          [](const TensorDict& self, const SymInt& position, const Parts& members) {
            insert(self, pinned(position).front(), members);
          },
          "position"_a, "members"_a)
      .def("_stack_dim",
           [](const TensorDict& self) { return self->is_lazy() ? self->members()->dim : 0; })
      .def("_get_nested", &get_nested_as, "key"_a, "layout"_a.none())
      .def("to_lazystack", &to_lazystack, "dim"_a = 0, "A lazy stack of views along `dim`.")
      .def(
          "densify",
          [](const TensorDict& self, nb::handle layout) {
            return densify(self, layout.is_none() ? at::kStrided : as_layout(layout));
          },
          "layout"_a = nb::none(),
          "Makes every lazy stack dense. Tensors that differ become nested tensors of `layout`, by "
          "default strided.")
      .def("to_padded_tensor", &to_padded_tensor, "padding"_a = 0.0, "mask_key"_a = nb::none(),
           "Pads every nested tensor. A mask of the real elements of a ragged batch goes under "
           "`mask_key`.");
}

TensorDict pad_parts(const TensorDict& /*self*/, const Parts& parts, int64_t dim, nb::handle value,
                     const Output& out, const std::optional<Path>& mask_key, nb::handle side) {
  std::vector<std::pair<Path, at::Scalar>> values;
  const at::Scalar common = is_mapping(value) ? 0 : as_scalar(value);
  for (const nb::handle item : is_mapping(value) ? nb::list(value.attr("items")()) : nb::list()) {
    values.emplace_back(as_path(item[0]), as_scalar(item[1]));
    if (!parts.empty() && !parts.front().contains(values.back().first))
      parts.front().at(values.back().first, "pad_sequence");
  }
  const auto value_of = [&](const Path& path) {
    const auto found =
        std::ranges::find_if(values, [&](const auto& own) { return is_under(path, own.first); });
    return found != values.end() ? found->second : common;
  };
  return maybe_into(
      "pad_sequence",
      pad_sequence(parts,
                   {.dim = dim, .value_of = value_of, .side = as_side(side), .mask_key = mask_key}),
      out);
}

TensorDict merge_parts(const TensorDict& /*self*/, const Parts& parts, nb::handle callback) {
  const auto combine = [&](const Trail& trail, c10::ArrayRef<Value> values) -> Value {
    const nb::object function =
        is_mapping(callback) ? callback.attr("get")(to_python(trail.path())) : nb::borrow(callback);
    if (function.is_none()) return {};
    c10::SmallVector<nb::object, 4> arguments;
    for (const Value& value : values) arguments.push_back(to_python(value));
    return as_value(call_with(function, arguments));
  };
  return merge_tensordicts(parts, combine);
}

void bind_rows(const Type& type) {
  type.def("_pad_sequence", &pad_parts, "parts"_a, "dim"_a, "value"_a, "out"_a.none(),
           "mask_key"_a.none(), "side"_a)
      .def("_unpad_sequence", &unpad_sequence, "masks"_a, "dim"_a)
      .def("_merge", &merge_parts, "parts"_a, "callback"_a.none())
      .def("_isin", &isin, "reference"_a, "key"_a, "dim"_a)
      .def(
          "_remove_duplicates",
          [](const TensorDict& self, const Path& key, int64_t dim) {
            const Distinct distinct = remove_duplicates(self, key, dim);
            return Any{nb::make_tuple(distinct.rows, distinct.inverse)};
          },
          "key"_a, "dim"_a)
      .def(
          "_group_by",
          [](const TensorDict& self, const Tensor& labels) {
            const Groups groups = group_by(self, labels);
            return Any{nb::make_tuple(groups.values, Tuple<TensorDict>{groups.groups})};
          },
          "labels"_a);
}

}  // namespace

Side as_side(nb::handle side) {
  const std::string name = as_string(side);
  if (name != "left" && name != "right")
    fail(ErrorKind::Value, R"(padding_side must be "left" or "right", got ")", name, "\"");
  return name == "left" ? Side::Left : Side::Right;
}

Tensor get_nested_as(const TensorDict& self, const Path& key, nb::handle layout) {
  return get_nested(self, key, layout.is_none() ? at::kStrided : as_layout(layout));
}

void bind_stacks(const Type& type) {
  bind_join(type, "_stack", [](c10::ArrayRef<TensorDict> parts, int64_t dim) {
    return settings.lazy_legacy ? lazy_stack(parts.vec(), dim) : stack(parts, dim);
  });
  bind_join(type, "_dense_stack", stack);
  bind_join(type, "_maybe_dense_stack", maybe_dense_stack);
  bind_join(type, "_cat", cat);
  bind_members(type);
  bind_rows(type);
}

}  // namespace tensorgrove::python
