#include "tensorgrove/ops/pack.h"

#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/detail/edit.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

Object class_to_rebuild(const TensorDict& td) {
  return tensorclass_of(td->header.tag) != nullptr ? td->header.tag : Object();
}

}  // namespace

PackLayout pack_layout(const TensorDict& td, int64_t dim) {
  const auto rank = static_cast<int64_t>(td.dim());
  PackLayout layout{.dim = static_cast<int64_t>(wrap_dim("pack", dim, rank + 1)) - rank - 1,
                    .device = td->header.device,
                    .tag = class_to_rebuild(td)};
  for (const auto& [path, value] : items(dense(td), {.nested = true, .order = WalkOrder::Sorted})) {
    if (value.is_non_tensor() ||
        (value.is_tensor() && (value.tensor().is_nested() || leaf::is_unbatched(value.tensor()))))
      fail(ErrorKind::Type, "pack: entry ", path,
           " has no columns. Leave it out with exclude() or filter_non_tensor_data().");
    Shape rest = to_shape(value.shape().slice(std::min<size_t>(rank, value.shape().size())));
    if (value.is_tensor())
      layout.leaves.push_back({.path = path, .features = std::move(rest)});
    else
      layout.nested.push_back(
          {.path = path, .batch = std::move(rest), .tag = class_to_rebuild(value.node())});
  }
  return layout;
}

Tensor pack(const TensorDict& td, const PackLayout& layout) {
  const TensorDict whole = dense(td);
  const std::vector<PackLayout::Leaf> found = pack_layout(whole).leaves;
  for (size_t at = 0; found.size() > layout.leaves.size() && at < found.size(); ++at) {
    const PackLayout::Leaf& own = found[at];
    if (std::ranges::count(layout.leaves, own.path, &PackLayout::Leaf::path) == 0)
      fail(ErrorKind::Key, "pack: entry ", own.path, " is not in the layout");
  }
  if (layout.leaves.empty()) fail(ErrorKind::Value, "pack: there is no tensor to pack");
  const leaf::Router router;
  std::vector<Tensor> columns;
  columns.reserve(layout.leaves.size());
  for (const auto& [path, features] : layout.leaves) {
    const Tensor tensor = whole.tensor(path, "pack");
    if (!same_shape(tensor.sym_sizes(), concat(td.batch_size(), features)))
      fail(ErrorKind::Value, "pack: entry ", path, " has shape ", tensor.sym_sizes(),
           ", but the layout has the features ", ShapeRef(features));
    if (!columns.empty() &&
        (tensor.dtype() != columns[0].dtype() || tensor.device() != columns[0].device()))
      fail(ErrorKind::Value, "pack: entry ", path, " differs from ", layout.leaves[0].path,
           " in dtype or device");
    columns.push_back(leaf::reshape(router, tensor, tensor.dim(),
                                    concat(td.batch_size(), numel(features)),
                                    leaf::Copying::IfNeeded));
  }
  return leaf::join(router, columns, td.dim(), Joining::Cat).movedim(-1, layout.dim).contiguous();
}

TensorDict unpack(const Tensor& flat, const PackLayout& layout) {
  const Tensor columns = flat.movedim(layout.dim, -1);
  Shape widths;
  SymInt total = 0;
  for (const PackLayout::Leaf& own : layout.leaves)
    total += widths.emplace_back(numel(own.features));
  if (columns.dim() == 0 || columns.sym_size(-1) != total)
    fail(ErrorKind::Value, "unpack: the layout has ", total, " columns along dimension ",
         layout.dim, ", but the tensor has shape ", flat.sym_sizes());
  const ShapeRef batch = columns.sym_sizes().slice(0, columns.dim() - 1);
  TensorDict td = make_node({.batch = to_shape(batch),
                             .device = layout.device ? std::optional(flat.device()) : std::nullopt,
                             .tag = layout.tag});
  for (const PackLayout::Nested& nested : layout.nested) {
    check_sizes("unpack", nested.batch);
    set(td, nested.path, make_node({.batch = concat(batch, nested.batch), .tag = nested.tag}));
  }
  const std::vector<Tensor> parts = columns.split_with_sizes_symint(widths, -1);
  for (size_t at = 0; at < parts.size(); ++at)
    set(td, layout.leaves[at].path,
        parts[at].view_symint(concat(batch, layout.leaves[at].features)));
  return td;
}

Tensor join_tensors(const TensorDict& td, c10::ArrayRef<Path> paths, int64_t dim, Joining joining) {
  const char* op = joining == Joining::Stack ? "stack_tensors" : "cat_tensors";
  if (paths.empty()) fail(ErrorKind::Runtime, op, ": needs at least one tensor");
  const auto tensors = c10::fmap(paths, [&](const Path& path) { return td.tensor(path, op); });
  return leaf::join(leaf::Router(), tensors,
                    wrap_dim(op, dim, tensors[0].dim() + (joining == Joining::Stack ? 1 : 0)),
                    joining);
}

TensorDict join_tensors_(const TensorDict& td, c10::ArrayRef<Path> paths, const Path& out,
                         int64_t dim, Joining joining, bool keep) {
  const Tensor joined = join_tensors(td, paths, dim, joining);
  Edit edit(joining == Joining::Stack ? "stack_tensors" : "cat_tensors");
  if (!keep) edit.erase_all(td, paths);
  edit.set(td, out, joined);
  edit.commit();
  return td;
}

}  // namespace tensorgrove
