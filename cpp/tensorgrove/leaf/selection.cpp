#include "tensorgrove/leaf/selection.h"

#include <ATen/ops/nonzero_numpy_ops.h>

#include <algorithm>
#include <span>

#include "tensorgrove/core/advice.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/wide_unsigned.h"

namespace tensorgrove::leaf {
namespace {

size_t dims_of(const IndexItem& item) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) {
    if (!tensor->defined() || !c10::isIntegralType(tensor->scalar_type(), /*includeBool=*/true)) {
      fail(ErrorKind::Index, "a tensor used as an index must hold integers or booleans");
    }
    return is_mask(*tensor) ? tensor->dim() : 1;
  }
  return std::holds_alternative<SymInt>(item) || std::holds_alternative<Slice>(item) ? 1 : 0;
}

/// How many dimensions the index leaves for its ellipsis.
size_t spare_dims(ShapeRef batch, IndexRef index) {
  const size_t taken = dims_taken(index);
  const auto ellipses = std::ranges::count_if(
      index, [](const IndexItem& item) { return std::holds_alternative<Ellipsis>(item); });
  if (ellipses > 1) fail(ErrorKind::Index, "an index can hold only one ellipsis");
  if (taken > batch.size()) {
    fail(batch.empty() ? ErrorKind::Runtime : ErrorKind::Index, "too many indices: got ", taken,
         " for the batch size ", batch,
         batch.empty() ? batch_size_advice(0)
                       : ". Only batch dimensions can be indexed. For the others, index an entry.");
  }
  return batch.size() - taken;
}

[[noreturn]] void fail_out_of_bounds(const SymInt& position, size_t dim, ShapeRef batch) {
  fail(ErrorKind::Index, "index ", position, " is out of bounds for dimension ", dim,
       " of the batch size ", batch);
}

SymInt clamp_bound(SymInt bound, const SymInt& size) {
  if (bound < 0) bound += size;
  if (bound < 0) return 0;
  return bound > size ? size : bound;
}

Tensor nonzero_positions(const Tensor& mask) {
  const std::span<const std::byte> flags(bytes(mask), mask.numel());
  const int64_t count = std::ssize(flags) - std::ranges::count(flags, std::byte{0});
  Tensor positions = allocate(count, at::kLong);
  auto* out = reinterpret_cast<int64_t*>(mutable_bytes(positions));
  // Branch-free for speed. The two bounds keep it safe even if another thread changes the mask.
  int64_t found = 0;
  for (int64_t at = 0; at < std::ssize(flags) && found < count; ++at) {
    out[found] = at;
    found += flags[at] != std::byte{0} ? 1 : 0;
  }
  std::fill(out + found, out + count, 0);
  return positions;
}

}  // namespace

size_t dims_taken(IndexRef index) {
  size_t taken = 0;
  for (const IndexItem& item : index) taken += dims_of(item);
  return taken;
}

Index expand_ellipsis(ShapeRef batch, IndexRef index) {
  size_t spare = spare_dims(batch, index);
  Index items;
  for (const IndexItem& item : index) {
    if (std::holds_alternative<Ellipsis>(item)) {
      items.append(std::exchange(spare, 0), Slice());
    } else {
      items.push_back(item);
    }
  }
  items.append(spare, Slice());
  return items;
}

Selection::Selection(const Router& router, ShapeRef batch, IndexRef index) : view_(batch) {
  size_t spare = spare_dims(batch, index);
  size_t dim = 0;
  for (const IndexItem& item : index) {
    if (const auto* position = std::get_if<SymInt>(&item)) {
      add_position(dim++, *position);
    } else if (const auto* slice = std::get_if<Slice>(&item)) {
      add_slice(dim++, *slice);
    } else if (std::holds_alternative<NewAxis>(item)) {
      view_.dims.push_back({.size = 1});
    } else if (std::holds_alternative<Ellipsis>(item)) {
      view_.keep(dim, dim + spare);
      dim += std::exchange(spare, 0);
    } else if (const auto& tensor = std::get<Tensor>(item); is_mask(tensor)) {
      add_mask(router, dim, tensor);
      dim += tensor.dim();
    } else if (tensor.dim() == 0 && (router.readable(tensor) || is_on_accelerator(tensor))) {
      add_position(dim++, tensor.item().toSymInt());
    } else {
      add_positions(router, dim++, tensor);
    }
  }
  view_.keep(dim, batch.size());
  resolve_batch();
  if (!is_basic()) find_rows(router);
}

void Selection::find_rows(const Router& router) {
  const auto is_usable = [&](const Tensor& own) {
    return own.defined() && router.readable(own) && own.is_contiguous();
  };
  if (!std::ranges::all_of(tensors_, is_usable) || (tensors_.size() > 1 && !router.can_allocate()))
    return;
  rows_ = tensors_[0];
  for (size_t at = 1; at < tensors_.size(); ++at)
    rows_ = tensors_[at].add(rows_, view_.dims[at].size).contiguous();
}

bool Selection::locate(const Tensor& tensor, Layout& layout) const {
  if (!view_.apply(tensor.sizes(), tensor.strides(), tensor.storage_offset(), layout)) return false;
  if (!rows_.defined()) return true;
  for (size_t merged = 1; merged < tensors_.size(); ++merged) {
    auto& [sizes, strides, offset] = layout;
    if (sizes[1] == 1) strides[1] = strides[0];
    if (tensor.numel() == 0 || (sizes[0] > 1 && strides[0] != sizes[1] * strides[1])) return false;
    sizes[1] *= sizes[0];
    sizes.erase(sizes.begin());
    strides.erase(strides.begin());
  }
  return true;
}

void Selection::add_position(size_t dim, const SymInt& position) {
  const SymInt& size = view_.source[dim];
  if (position >= size || position + size < 0) fail_out_of_bounds(position, dim, view_.source);
  view_.starts[dim] = position < 0 ? position + size : position;
}

void Selection::add_slice(size_t dim, const Slice& slice) {
  if (slice.step <= 0) fail(ErrorKind::Value, "a slice's step must be positive, got ", slice.step);
  if (!slice.start && !slice.stop && slice.step == 1) return view_.keep(dim, dim + 1);
  const SymInt& size = view_.source[dim];
  if (is_ragged(size))
    fail(ErrorKind::Index, "dimension ", dim, " is ragged, and cannot be sliced");
  const SymInt start = slice.start ? clamp_bound(*slice.start, size) : 0;
  const SymInt stop = slice.stop ? clamp_bound(*slice.stop, size) : size;
  SymInt length = stop > start ? stop - start : 0;
  int64_t step = slice.step;
  if (step > 1) {
    length = length > 0 ? ((length - 1) / step) + 1 : 0;
    if (length <= 1) step = 1;  // a huge step would overflow the stride
  }
  view_.starts[dim] = start;
  view_.dims.push_back(
      {.size = length, .source = static_cast<int64_t>(dim), .step = step, .sliced = true});
}

void Selection::add_positions(const Router& router, size_t dim, const Tensor& positions) {
  // Always a copy: the caller's tensor may be one of the leaves that a write is about to change.
  if (!router.readable(positions)) {
    place_tensor(as_positions(positions).to(at::kLong, /*non_blocking=*/false, /*copy=*/true));
  } else {
    const bool usable = positions.scalar_type() == at::kLong && positions.is_contiguous();
    const Tensor given = usable ? positions : as_positions(positions).contiguous();
    Tensor checked = allocate(given.sizes(), at::kLong);
    const int64_t size = view_.source[dim].guard_int(__FILE__, __LINE__);
    const auto* from = given.const_data_ptr<int64_t>();
    auto* to = checked.mutable_data_ptr<int64_t>();
    for (int64_t i = 0, count = given.numel(); i < count; ++i) {
      if (from[i] < -size || from[i] >= size) fail_out_of_bounds(from[i], dim, view_.source);
      to[i] = from[i] < 0 ? from[i] + size : from[i];
    }
    place_tensor(std::move(checked));
  }
  view_.keep(dim, dim + 1);
}

void Selection::add_mask(const Router& router, size_t dim, const Tensor& mask) {
  if (mask.dim() == 0) {
    place_tensor(aten::zeros({mask.is_nonzero() ? 1 : 0}, at::kLong));
    view_.dims.push_back({.size = 1});
    return;
  }
  if (!starts_with(ShapeRef(view_.source).slice(dim), mask.sym_sizes())) {
    fail(ErrorKind::Index, "a mask of shape ", mask.sym_sizes(), " does not match the batch size ",
         ShapeRef(view_.source), " at dimension ", dim);
  }
  if (mask.dim() == 1 && router.direct(mask) && mask.is_contiguous()) {
    place_tensor(nonzero_positions(mask));
    return view_.keep(dim, dim + 1);
  }
  for (const Tensor& positions : at::_ops::nonzero_numpy::call(mask)) {
    place_tensor(router.readable(positions) ? positions.contiguous() : positions);
    view_.keep(dim, dim + 1);
    ++dim;
  }
}

void Selection::place_tensor(Tensor positions) {
  tensors_.resize(view_.dims.size());
  tensors_.push_back(std::move(positions));
}

void Selection::resolve_batch() {
  if (is_basic()) {
    batch_ = view_.batch();
    return;
  }
  const auto first =
      static_cast<size_t>(std::ranges::find_if(tensors_, &Tensor::defined) - tensors_.begin());
  const auto count = static_cast<size_t>(std::ranges::count_if(tensors_, &Tensor::defined));
  Shape picked = to_shape(tensors_[first].sym_sizes());
  for (size_t at = first + 1; at < tensors_.size(); ++at) {
    if (!tensors_[at].defined()) continue;
    try {
      picked = at::infer_size_symdimvector(picked, tensors_[at].sym_sizes());
    } catch (const c10::Error&) {
      fail(ErrorKind::Index, "index tensors of shapes ", ShapeRef(picked), " and ",
           tensors_[at].sym_sizes(), " do not broadcast together");
    }
  }
  // As in NumPy: the dimensions of adjacent index tensors stay in place, else they go to the front.
  const size_t place = first + count == tensors_.size() ? first : 0;
  const bool keeps_name = count == 1 && picked.size() == 1;
  for (size_t at = 0; at < view_.dims.size(); ++at) {
    if (at == place) {
      batch_.append(picked);
      origins_.append(picked.size(), keeps_name ? static_cast<int64_t>(first) : BatchView::kNew);
    }
    if (at >= tensors_.size() || !tensors_[at].defined()) {
      batch_.push_back(view_.dims[at].size);
      origins_.push_back(static_cast<int64_t>(at));
    }
  }
}

c10::ArrayRef<Tensor> Selection::tensors_on(at::Device device) const {
  const auto is_there = [&](const Tensor& own) { return !own.defined() || own.device() == device; };
  if (!(device.is_cpu() || is_accelerator(device)) || std::ranges::all_of(tensors_, is_there))
    return tensors_;
  if (moved_.empty() || !std::ranges::all_of(moved_, is_there))
    moved_ = c10::fmap(
        tensors_, [&](const Tensor& own) { return is_there(own) ? own : upload(own, device); });
  return moved_;
}

Names Selection::names(const Names& source_names) const {
  Names of_view = view_.names(source_names);
  if (is_basic() || of_view.empty()) return of_view;
  return Names(c10::fmap(origins_, [&](int64_t origin) {
    return origin == BatchView::kNew ? Name() : of_view[origin];
  }));
}

}  // namespace tensorgrove::leaf
