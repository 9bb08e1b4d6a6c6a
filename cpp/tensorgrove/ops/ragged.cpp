#include "tensorgrove/ops/ragged.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/detail/stack_entry.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// `tensors` padded to the largest size along each dimension, and stacked along `dim`.
Tensor stack_padded(std::vector<Tensor> tensors, size_t dim, const at::Scalar& value, Side side) {
  TORCH_CHECK(!tensors.empty(), "there is nothing to pad");
  c10::DimVector sizes(tensors.front().dim(), 0);
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.dim() == std::ssize(sizes),
                "tensors of different ranks cannot be padded to one shape");
    for (int64_t at = 0; at < tensor.dim(); ++at) sizes[at] = std::max(sizes[at], tensor.size(at));
  }
  for (Tensor& tensor : tensors) {
    if (tensor.sizes() != c10::IntArrayRef(sizes)) tensor = pad_to(tensor, sizes, value, side);
  }
  return leaf::join(leaf::Router(), tensors, dim, leaf::Joining::Stack);
}

Tensor densify_tensors(const Lazy& lazy, const std::vector<Value>& values, at::Layout layout,
                       const Trail& trail) {
  const Tensor model = std::ranges::find_if(values, &Value::defined)->tensor();
  auto rows = c10::fmap(values, [&](const Value& value) {
    if (value.is_node())
      fail(ErrorKind::Runtime, "densify: entry ", trail, " is a tensor in only some members");
    if (value.defined()) return value.tensor();
    return model.dim() > 0 ? model.narrow(0, 0, 0) : model.new_empty({0});
  });
  return leaf::naming_entry("densify", trail, [&] {
    const auto is_alike = [&](const Tensor& row) {
      return same_shape(row.sym_sizes(), model.sym_sizes());
    };
    if (std::ranges::all_of(rows, is_alike))
      return leaf::join(leaf::Router(), rows, lazy.dim(), leaf::Joining::Stack);
    TORCH_CHECK(lazy.dim() == 0,
                "tensors that differ can be nested only along the first dimension");
    for (Tensor& row : rows) row = row.dim() == 0 ? row.unsqueeze(0) : row;
    return leaf::nest(rows, layout);
  });
}

TensorDict densify_below(const TensorDict& td, at::Layout layout, const Trail& trail);

/// The members' values for one key, where a member that lacks it has an undefined one.
Value densify_entry(const Lazy& lazy, const std::vector<Value>& values, at::Layout layout,
                    const Trail& trail) {
  const Value& model = *std::ranges::find_if(values, &Value::defined);
  if (model.is_tensor()) return densify_tensors(lazy, values, layout, trail);
  const Header& header = model.node()->header;
  const auto nodes = c10::fmap(values, [&](const Value& value) {
    if (value.is_tensor())
      fail(ErrorKind::Runtime, "densify: entry ", trail, " is a tensor in only some members");
    if (value.defined()) return value.node();
    return model.is_nested() ? make_node(header) : non_tensor(Object(), header);
  });
  return densify_below(stack_entry(lazy, nodes, trail), layout, trail);
}

TensorDict densify_below(const TensorDict& td, at::Layout layout, const Trail& trail) {
  if (!Value(td).is_nested()) return td;
  if (td->is_store()) return densify_below(loaded(td), layout, trail);
  Header header = td->header;
  Entries entries;
  if (!td->is_lazy()) {
    entries = td->entries();
    for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
      if (value.is_nested()) value = densify_below(value.node(), layout, here);
    });
    return make_node(std::move(header), std::move(entries));
  }
  const Lazy lazy(td);
  header.tag = dense_tag(header.tag);
  std::vector<TensorDict> members = lazy.members();
  for (TensorDict& member : members) {
    if (member->is_lazy()) member = densify_below(member, layout, trail);
    for (const Key& key : keys_of(member)) entries.put(key, {});
  }
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    const auto values =
        c10::fmap(members, [&](const TensorDict& own) { return read_entry(own, here); });
    value = fit("densify", header, here, densify_entry(lazy, values, layout, here));
  });
  return make_node(std::move(header), std::move(entries));
}

/// Ones in the shape of the first `rank` dimensions of each row of `nested`, padded with zeros.
Tensor mask_of(const Tensor& nested, size_t rank) {
  std::vector<Tensor> rows = leaf::rows_of(nested);
  for (Tensor& row : rows)
    row = aten::ones(row.sizes().slice(0, rank - 1), row.options().dtype(at::kBool));
  return stack_padded(std::move(rows), 0, false, Side::Right);
}

TensorDict pad_nested(const TensorDict& td, double padding, const Trail& trail) {
  if (!Value(td).is_nested()) return td;
  Header header = td->header;
  Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    if (value.is_nested()) {
      value = pad_nested(value.node(), padding, here);
    } else if (value.is_tensor() && value.tensor().is_nested()) {
      value = leaf::naming_entry("to_padded_tensor", here, [&] {
        return stack_padded(leaf::rows_of(value.tensor()), 0, padding, Side::Right);
      });
    }
    for (size_t dim = 0; dim < std::min(header.batch.size(), value.shape().size()); ++dim) {
      if (is_ragged(header.batch[dim])) header.batch[dim] = value.shape()[dim];
    }
    value = fit("to_padded_tensor", header, here, std::move(value));
  });
  return make_node(std::move(header), std::move(entries));
}

}  // namespace

std::pair<TensorDict, Path> find_stack(const TensorDict& td, const Path& path) {
  TensorDict node = td;
  for (size_t depth = 0; depth < path.size() && node.defined(); ++depth) {
    if (node->is_lazy()) return {node, Path(PathRef(path).slice(depth))};
    if (node->is_store()) break;
    node = node.get(path[depth]).node();
  }
  return {};
}

Shape item_shape(const TensorDict& td, const Path& path) {
  if (const auto [store, key] = find_store(td, path); store.defined())
    return item_shape(outlined(store), Path(key));
  const auto [stack, rest] = find_stack(td, path);
  if (!stack.defined() || !td.contains(path)) {
    const Value value = td.at(path, "get_item_shape");
    return value.is_tensor() ? leaf::shape_of(value.tensor()) : to_shape(value.shape());
  }
  const Lazy lazy(stack);
  Shape shape = item_shape(lazy[0], rest);
  for (const TensorDict& member : lazy.members()) {
    const Shape own = item_shape(member, rest);
    if (own.size() != shape.size())
      shape = concat(without_dim(stack.batch_size(), lazy.dim()), SymInt(kRagged));
    for (size_t dim = 0; dim < std::min(own.size(), shape.size()); ++dim) {
      if (own[dim] != shape[dim]) shape[dim] = kRagged;
    }
  }
  shape.insert(shape.begin() + std::min(lazy.dim(), shape.size()),
               static_cast<int64_t>(lazy.size()));
  return shape;
}

Tensor get_padded(const TensorDict& td, const Path& path, const at::Scalar& value, Side side) {
  const auto [stack, rest] = find_stack(td, path);
  if (!stack.defined() || !td.contains(path)) {
    const Tensor tensor = td.tensor(path);
    return tensor.is_nested() ? stack_padded(leaf::rows_of(tensor), 0, value, side) : tensor;
  }
  const Lazy lazy(stack);
  std::vector<Tensor> parts;
  parts.reserve(lazy.size());
  for (const TensorDict& member : lazy.members())
    parts.push_back(get_padded(member, rest, value, side));
  return stack_padded(std::move(parts), lazy.dim(), value, side);
}

Tensor get_nested(const TensorDict& td, const Path& path, at::Layout layout) {
  const auto [stack, rest] = find_stack(td, path);
  if (!stack.defined() || !td.contains(path)) return td.tensor(path);
  const Lazy lazy(stack);
  if (lazy.dim() != 0)
    fail(ErrorKind::Runtime, "entry ", path,
         " cannot be nested, since its stack runs along dimension ", lazy.dim(), " and not 0");
  std::vector<Tensor> rows;
  rows.reserve(lazy.size());
  for (const TensorDict& member : lazy.members()) rows.push_back(member.tensor(rest));
  return leaf::nest(rows, layout);
}

TensorDict densify(const TensorDict& td, at::Layout layout) {
  return densify_below(td, layout, Trail());
}

TensorDict to_padded_tensor(const TensorDict& td, double padding,
                            const std::optional<Path>& mask_key) {
  const TensorDict whole = densify(td);
  TensorDict padded = pad_nested(whole, padding, Trail());
  if (!mask_key) return padded;
  const Tensor first = first_tensor(whole);
  if (!is_ragged(td.batch_size()) || !first.defined() || !first.is_nested())
    fail(ErrorKind::Runtime, "to_padded_tensor: a mask needs a ragged batch size, got ",
         ShapeRef(td.batch_size()));
  return set(padded, *mask_key, mask_of(first, td.dim()));
}

}  // namespace tensorgrove
