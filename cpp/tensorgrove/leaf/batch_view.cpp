#include "tensorgrove/leaf/batch_view.h"

namespace tensorgrove::leaf {
namespace {

int64_t as_int(const SymInt& size) {
  return size.is_heap_allocated() ? size.guard_int(__FILE__, __LINE__) : size.as_int_unchecked();
}

}  // namespace

void BatchView::keep(size_t first, size_t last) {
  for (size_t dim = first; dim < last; ++dim) {
    dims.push_back({.size = source[dim], .source = static_cast<int64_t>(dim)});
  }
}

Shape BatchView::batch() const {
  Shape batch;
  for (const Dim& dim : dims) batch.push_back(dim.size);
  return batch;
}

Names BatchView::names(const Names& source_names) const {
  if (source_names.empty()) return {};
  return Names(c10::fmap(dims, [&](const Dim& dim) {
    return dim.source == kNew ? Name() : source_names[dim.source];
  }));
}

bool BatchView::apply(c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset,
                      Layout& view) const {
  const size_t rank = source.size();
  if (sizes.size() < rank) return false;
  for (size_t dim = 0; dim < rank; ++dim) {
    if (sizes[dim] != as_int(source[dim])) return false;
    offset += as_int(starts[dim]) * strides[dim];
  }
  const size_t view_rank = dims.size() + sizes.size() - rank;
  view.offset = offset;
  view.sizes.resize_for_overwrite(view_rank);
  view.strides.resize_for_overwrite(view_rank);
  for (size_t dim = rank; dim < sizes.size(); ++dim) {
    view.sizes[dims.size() + dim - rank] = sizes[dim];
    view.strides[dims.size() + dim - rank] = strides[dim];
  }
  for (size_t at = dims.size(); at-- > 0;) {
    const Dim& dim = dims[at];
    view.sizes[at] = as_int(dim.size);
    if (dim.source != kNew) {
      view.strides[at] = strides[dim.source] * dim.step;
    } else if (dim.step == 0) {
      view.strides[at] = 0;
    } else {
      view.strides[at] = at + 1 < view_rank ? view.sizes[at + 1] * view.strides[at + 1] : 1;
    }
  }
  return true;
}

}  // namespace tensorgrove::leaf
