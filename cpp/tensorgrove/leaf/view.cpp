#include "tensorgrove/leaf/view.h"

#include <ATen/TensorUtils.h>
#include <ATen/core/List.h>
#include <ATen/ops/index_select_ops.h>

#include <algorithm>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/untraced.h"

namespace tensorgrove::leaf {
namespace {

/// Applies one view operator after another, through ATen or through the host.
class ViewChain {
 public:
  ViewChain(Tensor tensor, bool hosted) : tensor_(std::move(tensor)), hosted_(hosted) {}

  void select(int64_t dim, const SymInt& position) {
    if (dim == 0 && tensor_.is_nested() && hosted_) {
      tensor_ = jagged_row(tensor_, position.guard_int(__FILE__, __LINE__));
      return;
    }
    // Brackets would slice the dimensions before `dim`, which a strided nested tensor refuses.
    const bool takes_brackets = hosted_ && (!tensor_.is_nested() || is_jagged(tensor_));
    tensor_ = takes_brackets ? item_at(dim, position) : tensor_.select_symint(dim, position);
  }
  void slice(int64_t dim, const Slice& range) {
    if (dim == 0 && tensor_.is_nested()) {
      tensor_ = slice_rows(tensor_, range);
      return;
    }
    tensor_ = hosted_ ? item_at(dim, range)
                      : tensor_.slice_symint(dim, range.start, range.stop, range.step);
  }
  void unsqueeze(int64_t dim) {
    tensor_ = hosted_ ? item_at(dim, NewAxis()) : tensor_.unsqueeze(dim);
  }
  void permute(c10::DimVector order) {
    while (std::cmp_less(order.size(), tensor_.dim()))
      order.push_back(static_cast<int64_t>(order.size()));
    tensor_ = hosted_ ? call_host("permute", {tensor_, c10::fromIntArrayRefSlow(order)})
                      : tensor_.permute(order);
  }
  void expand(Shape sizes) {
    sizes.resize(tensor_.dim(), SymInt(-1));
    tensor_ =
        hosted_ ? call_host("expand", {tensor_, ShapeRef(sizes)}) : tensor_.expand_symint(sizes);
  }
  Tensor result() && { return std::move(tensor_); }

 private:
  Tensor item_at(int64_t dim, IndexItem item) const {
    const Index index = along_dim(dim, std::move(item));
    return call_host("__getitem__", {tensor_, IndexRef(index)});
  }

  Tensor tensor_;
  bool hosted_;
};

Tensor view_by_operators(ViewChain chain, const BatchView& view) {
  using Dim = BatchView::Dim;
  for (auto source = static_cast<int64_t>(view.source.size()); source-- > 0;) {
    const Dim* dim = std::ranges::find(view.dims, source, &Dim::source);
    const SymInt& start = view.starts[source];
    if (dim == view.dims.end()) {
      chain.select(source, start);
    } else if (dim->sliced) {
      chain.slice(source,
                  {.start = start, .stop = start + (dim->size * dim->step), .step = dim->step});
    }
  }
  c10::DimVector order;
  for (const Dim& dim : view.dims) {
    if (dim.source == BatchView::kNew) continue;
    order.push_back(std::ranges::count_if(view.dims, [&](const Dim& other) {
      return other.source != BatchView::kNew && other.source < dim.source;
    }));
  }
  if (!std::ranges::is_sorted(order)) chain.permute(order);
  for (size_t at = 0; at < view.dims.size(); ++at) {
    if (view.dims[at].source == BatchView::kNew) chain.unsqueeze(static_cast<int64_t>(at));
  }
  if (std::ranges::count(view.dims, 0, &Dim::step) > 0) chain.expand(view.batch());
  return std::move(chain).result();
}

bool layout_through(const BatchView& view, const Tensor& tensor, Layout& layout) {
  return view.apply(tensor.sizes(), tensor.strides(), tensor.storage_offset(), layout);
}

/// The picked rows of `tensor`, or an undefined tensor if a row is not contiguous.
Tensor gather_directly(const Tensor& tensor, const Selection& selection) {
  Layout layout;
  if (!selection.locate(tensor, layout) || !layout.is_contiguous(1)) return {};
  const Tensor& picks = selection.rows();
  const int64_t item = tensor.element_size();
  const int64_t row = layout.numel(1) * item;
  const bool is_large = !worth_copying_directly(row * picks.numel());
  if (is_large && !layout.is_contiguous()) return {};
  c10::DimVector sizes(picks.sizes());
  sizes.append(layout.sizes.begin() + 1, layout.sizes.end());
  Tensor result = allocate(sizes, tensor.scalar_type());
  if (result.numel() == 0) return result;
  if (is_large) {
    Tensor rows = over(result.storage(), 0, {picks.numel(), row}, at::kByte);
    const Tensor all =
        over(tensor.storage(), layout.offset * item, {layout.sizes[0], row}, at::kByte);
    at::_ops::index_select_out::call(all, 0, picks.view(-1), rows);
    return result;
  }
  gather_rows(mutable_bytes(result), storage_bytes(tensor) + (layout.offset * item),
              {.count = picks.numel(),
               .size = row,
               .to_stride = row,
               .from_stride = layout.strides[0] * item},
              picks.const_data_ptr<int64_t>());
  return result;
}

c10::DimVector taken_sizes(const ObjectArray& array, const Selection& selection) {
  c10::DimVector sizes = pinned(selection.batch());
  const c10::DimVector& whole = array.layout().sizes;
  sizes.append(whole.begin() + selection.view().source.size(), whole.end());
  return sizes;
}

/// The listed dimensions of the result, given `viewed`, those of the selection's view.
DimSet listed_after(DimSet viewed, const Selection& selection) {
  DimSet indexed;
  for (size_t at = 0; at < selection.tensors().size(); ++at) {
    if (selection.tensors()[at].defined()) indexed.add(at);
  }
  const c10::IntArrayRef origins = selection.origins();
  DimSet listed = viewed.moved(selection.view().dims.size(), origins.size());
  for (size_t at = 0; at < origins.size(); ++at) {
    if (origins[at] == BatchView::kNew ? viewed.meets(indexed) : viewed.has(origins[at]))
      listed.add(at);
  }
  return listed;
}

}  // namespace

Tensor view(const Router& router, const Tensor& tensor, const BatchView& batch_view) {
  const Route route = router.route(tensor);
  if (Layout layout; route == Route::Direct && layout_through(batch_view, tensor, layout)) {
    return make_view(tensor, layout);
  }
  return view_by_operators({tensor, route == Route::Host}, batch_view);
}

ObjectArray view(const ObjectArray& array, const BatchView& batch_view) {
  const Layout& whole = array.layout();
  Layout layout;
  if (!batch_view.apply(whole.sizes, whole.strides, whole.offset, layout)) {
    fail(ErrorKind::Runtime, "non-tensor data of shape ", c10::IntArrayRef(whole.sizes),
         " does not start with the batch size ", ShapeRef(batch_view.source));
  }
  const DimSet before = array.listed();
  DimSet listed = before.moved(batch_view.source.size(), batch_view.dims.size());
  for (size_t at = 0; at < batch_view.dims.size(); ++at) {
    const BatchView::Dim& dim = batch_view.dims[at];
    const bool is_new = dim.source == BatchView::kNew;
    if ((!is_new && before.has(dim.source)) ||
        ((is_new || dim.step == 0) && batch_view.lists_new_dims))
      listed.add(at);
  }
  return array.view(std::move(layout), listed);
}

c10::List<std::optional<Tensor>> aten_indices(const Selection& selection, at::Device device) {
  c10::List<std::optional<Tensor>> indices;
  for (const Tensor& tensor : selection.tensors_on(device)) {
    indices.push_back(tensor.defined() ? std::optional(tensor) : std::nullopt);
  }
  return indices;
}

Index host_indices(const Selection& selection) {
  Index index;
  for (const Tensor& tensor : selection.tensors()) {
    index.push_back(tensor.defined() ? IndexItem(tensor) : IndexItem(Slice()));
  }
  return index;
}

Tensor take(const Router& router, const Tensor& tensor, const Selection& selection) {
  if (selection.is_basic()) return view(router, tensor, selection.view());
  const Route route = router.route(tensor);
  if (route == Route::Direct && selection.rows().defined()) {
    if (Tensor rows = gather_directly(tensor, selection); rows.defined()) return rows;
  }
  const Tensor viewed = view_by_operators({tensor, route == Route::Host}, selection.view());
  // This operator is faster than `index`, backwards too, but knows fewer dtypes and layouts.
  if (route == Route::ATen && selection.rows().defined() && selection.tensors().size() == 1 &&
      selection.rows().dim() == 1 && viewed.requires_grad() && viewed.is_cpu() &&
      viewed.layout() == at::kStrided && !viewed.is_nested() && viewed.element_size() > 1 &&
      viewed.is_contiguous())
    return viewed.index_select(0, selection.rows());
  if (viewed.is_nested() && selection.tensors().size() == 1 && selection.tensors()[0].dim() == 1)
    return take_rows(viewed, selection.tensors()[0]);
  if (route == Route::Host)
    return call_host("__getitem__", {viewed, IndexRef(host_indices(selection))});
  return viewed.index(aten_indices(selection, viewed.device()));
}

Tensor positions(const ObjectArray& array, const Selection& selection) {
  const ObjectArray viewed = view(array, selection.view());
  c10::List<std::optional<Tensor>> indices;
  for (const Tensor& tensor : selection.tensors()) {
    const auto index = tensor.defined() ? std::optional(tensor.cpu()) : std::nullopt;
    if (index && !is_cpu_memory(index->resolve_neg())) {
      fail(ErrorKind::Runtime,
           "non-tensor data cannot be indexed by a tensor whose values are unknown");
    }
    indices.push_back(index);
  }
  const Untraced untraced;
  const Tensor all = viewed.position_tensor();
  return (selection.is_basic() ? all : all.index(indices)).contiguous();
}

ObjectArray take(const ObjectArray& array, const Selection& selection) {
  if (selection.is_basic()) return view(array, selection.view());
  if (array.listed().empty()) return {array.front(), taken_sizes(array, selection)};
  const DimSet listed = listed_after(view(array, selection.view()).listed(), selection);
  if (array.is_uniform())
    return ObjectArray(array.front(), taken_sizes(array, selection)).listing(listed);
  const Tensor cells = positions(array, selection);
  const c10::IntArrayRef picked(cells.const_data_ptr<int64_t>(), cells.numel());
  return ObjectArray(array.read(picked), cells.sizes()).listing(listed);
}

Tensor reshape(const Router& router, const Tensor& tensor, size_t rank, ShapeRef batch,
               Copying copying) {
  TORCH_CHECK(std::cmp_greater_equal(tensor.dim(), rank),
              "the tensor was resized and lost batch dimensions");
  const Route route = router.route(tensor);
  if (const auto sizes = concrete(batch);
      sizes && route == Route::Direct && tensor.is_contiguous()) {
    c10::DimVector whole(*sizes);
    whole.append(tensor.sizes().begin() + rank, tensor.sizes().end());
    Layout layout = Layout::contiguous(whole);
    layout.offset = tensor.storage_offset();
    if (layout.numel() == tensor.numel()) return make_view(tensor, layout);
  }
  const Shape shape = concat(batch, tensor.sym_sizes().slice(rank));
  if (route == Route::Host)
    return call_host(copying == Copying::Never ? "view" : "reshape", {tensor, ShapeRef(shape)});
  return copying == Copying::Never ? tensor.view_symint(shape) : tensor.reshape_symint(shape);
}

ObjectArray reshape(const ObjectArray& array, size_t rank, ShapeRef batch) {
  const Layout& old = array.layout();
  c10::DimVector sizes = pinned(batch);
  sizes.append(old.sizes.begin() + rank, old.sizes.end());
  DimSet listed = array.listed().moved(rank, batch.size());
  if (!array.listed().below(rank).empty()) listed = listed | DimSet::first(batch.size());
  if (auto strides = at::detail::computeStride(old.sizes, old.strides, sizes)) {
    return array.view({.sizes = sizes, .strides = std::move(*strides), .offset = old.offset},
                      listed);
  }
  return (array.is_uniform() ? ObjectArray(array.front(), sizes)
                             : ObjectArray(array.items(), sizes))
      .listing(listed);
}

std::vector<Tensor> cut(const Router& router, const Tensor& tensor, size_t dim,
                        c10::ArrayRef<BatchView> pieces) {
  if (!pieces.empty() && tensor.requires_grad() && !router.hosted(tensor) && !tensor.is_nested()) {
    const auto along = static_cast<int64_t>(dim);
    if (pieces[0].dims.size() < pieces[0].source.size()) return tensor.unbind(along);
    Shape sizes;
    for (const BatchView& piece : pieces) sizes.push_back(piece.dims[dim].size);
    return tensor.split_with_sizes_symint(sizes, along);
  }
  return c10::fmap(pieces, [&](const BatchView& piece) { return view(router, tensor, piece); });
}

std::vector<BatchView> positions_along(ShapeRef batch, size_t dim) {
  if (is_ragged(batch[dim]))
    fail(ErrorKind::Runtime, "dimension ", dim, " of ", batch, " has no one length");
  BatchView first(batch);
  first.keep(0, dim);
  first.keep(dim + 1, batch.size());
  std::vector<BatchView> pieces(batch[dim].guard_int(__FILE__, __LINE__), first);
  for (size_t at = 0; at < pieces.size(); ++at) pieces[at].starts[dim] = static_cast<int64_t>(at);
  return pieces;
}

std::vector<Tensor> unbind(const Router& router, const Tensor& tensor, size_t dim) {
  return cut(router, tensor, dim,
             positions_along(ShapeRef(shape_of(tensor)).slice(0, dim + 1), dim));
}

Tensor aligned(const Router& router, const Tensor& tensor, int64_t rank) {
  if (tensor.dim() >= rank) return tensor;
  BatchView longer(tensor.sym_sizes());
  longer.keep(0, tensor.dim());
  longer.dims.resize(rank, {.size = 1});
  return view(router, tensor, longer);
}

}  // namespace tensorgrove::leaf
