#include "tensorgrove/leaf/writes.h"

#include <ATen/core/List.h>
#include <ATen/ops/real_ops.h>

#include <algorithm>
#include <cstring>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/leaf/overlap.h"
#include "tensorgrove/leaf/untraced.h"
#include "tensorgrove/leaf/view.h"

namespace tensorgrove::leaf {
namespace {

bool has_known_strides(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

std::vector<int64_t> to_vector(const Tensor& positions) {
  const auto* first = positions.const_data_ptr<int64_t>();
  return {first, first + positions.numel()};
}

/// `arange(count)[selection]`, without the whole range where the selection is one plain item.
Tensor selected_rows(const Router& router, int64_t count, const Selection* selection) {
  if (selection == nullptr) return aten::arange(count);
  Layout rows;
  if (selection->view().apply({count}, {1}, 0, rows) && rows.sizes.size() <= 1) {
    if (!selection->is_basic() && rows.numel() == count && rows.is_contiguous())
      return selection->tensors().front();
    if (selection->is_basic()) {
      const int64_t step = rows.sizes.empty() ? 1 : rows.strides[0];
      return aten::arange(rows.numel()).mul_(step).add_(rows.offset).view(rows.sizes);
    }
  }
  return take(router, aten::arange(count), *selection);
}

template <class Number>
Tensor tensor_of(Number number) {
  Tensor tensor = allocate({}, c10::CppTypeToScalarType<Number>::value);
  std::memcpy(mutable_bytes(tensor), &number, sizeof number);
  return tensor;
}

/// Writes the `size` bytes at `item` to `count` places in a row.
void repeat_item(std::byte* to, const std::byte* item, int64_t size, int64_t count) {
  const int64_t total = size * count;
  if (std::ranges::count(item, item + size, *item) == size) {
    std::memset(to, static_cast<int>(*item), total);
    return;
  }
  // What is filled so far is the source of the next copy, up to a length that stays in the cache.
  constexpr int64_t kLongestRun = 16384;
  std::memcpy(to, item, size);
  for (int64_t done = size; done < total;) {
    const int64_t run = std::min({done, total - done, kLongestRun});
    std::memcpy(to + done, to, run);
    done += run;
  }
}

/// The addresses that a storage covers. Off the CPU, the address of the storage object is used.
struct Extent {
  uintptr_t begin = 0;
  uintptr_t end = 0;
};

Extent extent_of(const Tensor& tensor) {
  if (is_cpu_memory(tensor)) {
    const auto begin = reinterpret_cast<uintptr_t>(storage_bytes(tensor));
    return {.begin = begin, .end = begin + storage_of(tensor).nbytes()};
  }
  if (!tensor.has_storage()) return {};
  const auto identity = reinterpret_cast<uintptr_t>(tensor.storage().unsafeGetStorageImpl());
  return {.begin = identity, .end = identity + 1};
}

}  // namespace

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.is_same(b)) return true;
  if (a.is_nested() || b.is_nested() || !a.has_storage() || !b.has_storage() || !a.is_alias_of(b))
    return false;
  if (a.dtype() != b.dtype() || a.sym_storage_offset() != b.sym_storage_offset() ||
      !same_shape(a.sym_sizes(), b.sym_sizes()))
    return false;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.sym_size(dim) != 1 && a.sym_stride(dim) != b.sym_stride(dim)) return false;
  }
  return true;
}

bool overlaps_itself(const Tensor& tensor) {
  return has_known_strides(tensor) && !tensor.is_contiguous() &&
         layout_of(tensor).overlaps_itself();
}

Shape Writes::written_shape(const Trail& trail, ShapeRef target) const {
  if (selection_ == nullptr) return to_shape(target);
  const Shape& batch = selection_->view().source;
  if (!starts_with(target, batch)) {
    fail(ErrorKind::Runtime, op_, ": entry ", trail, " has shape ", target,
         ", which does not start with the batch size ", ShapeRef(batch));
  }
  return concat(selection_->batch(), target.slice(batch.size()));
}

void Writes::check_shapes(const Trail& trail, ShapeRef target, ShapeRef source) const {
  const ShapeRef batch = selection_ != nullptr ? ShapeRef(selection_->view().source) : ShapeRef();
  const ShapeRef selected = selection_ != nullptr ? ShapeRef(selection_->batch()) : ShapeRef();
  if (starts_with(target, batch) && starts_with(source, selected) &&
      same_shape(target.slice(batch.size()), source.slice(selected.size())))
    return;
  const Shape shape = written_shape(trail, target);
  if (!broadcasts_to(source, shape)) {
    fail(selection_ == nullptr ? ErrorKind::InPlace : ErrorKind::Runtime, op_, ": entry ", trail,
         " takes shape ", ShapeRef(shape), ", but the value has shape ", source);
  }
}

void Writes::check_no_overlap(const Trail& trail, const Layout& target) const {
  Layout written = target;
  if (selection_ != nullptr) selection_->view().apply(target.sizes, target.strides, 0, written);
  if (written.overlaps_itself()) {
    fail(ErrorKind::Runtime, op_, ": entry ", trail,
         " is expanded, so several of its elements share one place. Call clone() before writing to "
         "it.");
  }
}

void Writes::add(const Trail& trail, const Tensor& target, const Tensor& source) {
  if (target.is_nested()) return add_rows(trail, target, source);
  check_shapes(trail, target.sym_sizes(), source.sym_sizes());
  if (selection_ == nullptr && target.is_same(source)) return;
  check_writable_(trail, target);
  if (has_known_strides(target) && !target.is_contiguous())
    check_no_overlap(trail, layout_of(target));
  if (router_.direct(target) && router_.direct(source) && target.dtype() == source.dtype()) {
    tensors_.push_back(
        {.target = target, .source = source, .selection = selection_, .direct = true});
    return;
  }
  try {
    check_autograd_allows_write(target, source);
  } catch (const c10::Error& error) {
    fail(ErrorKind::InPlace, op_, ": at entry ", trail, ", ", error.what_without_backtrace());
  }
  naming_entry(op_, trail, [&] {
    TORCH_CHECK(target.layout() == source.layout(), "cannot write a ", source.layout(),
                " tensor into a ", target.layout(), " one");
    TORCH_CHECK(selection_ == nullptr || !target.is_sparse(),
                "cannot write into part of a sparse tensor");
    check_holds(router_, target.scalar_type(), source);
    const Tensor given =
        source.is_complex() && !target.is_complex() ? at::_ops::real::call(source) : source;
    Tensor cast = transfers_.to(given, {.device = target.device(), .dtype = target.scalar_type()});
    has_device_target_ = has_device_target_ || is_on_accelerator(target);
    const bool direct = router_.direct(target) && router_.direct(cast);
    tensors_.push_back(
        {.target = target, .source = std::move(cast), .selection = selection_, .direct = direct});
  });
}

void Writes::add_fill(const Trail& trail, const Tensor& target, const at::Scalar& value) {
  // A kernel can take the number as an argument, which spares one that puts it on the device.
  const bool takes_number = is_on_accelerator(target) && router_.fuses(target) &&
                            (selection_ == nullptr || selection_->is_basic()) &&
                            !overlaps_itself(target);
  const Tensor source = naming_entry(op_, trail, [&] {
    check_holds(target.scalar_type(), value);
    if (router_.can_allocate() && is_cpu_memory(target) && !value.isSymbolic()) {
      if (target.scalar_type() == at::kDouble) return tensor_of(value.toDouble());
      if (target.scalar_type() == at::kFloat) return tensor_of(value.toFloat());
      if (target.scalar_type() == at::kLong) return tensor_of(value.toLong());
      if (target.scalar_type() == at::kBool) return tensor_of(value.toBool());
    }
    return aten::scalar_tensor(
        value, at::TensorOptions(target.dtype()).device(takes_number ? at::kCPU : target.device()));
  });
  if (takes_number) {
    add(trail, target, target.new_empty({}));
    tensors_.back().source = source;
    return;
  }
  if (selection_ != nullptr || !overlaps_itself(target)) {
    return add(trail, target, source);
  }
  // An expanded tensor can be filled: write the value once to each distinct element.
  Layout places = layout_of(target);
  for (size_t dim = 0; dim < places.sizes.size(); ++dim) {
    if (places.strides[dim] == 0) places.sizes[dim] = 1;
  }
  add(trail, target.as_strided(places.sizes, places.strides), source);
}

void Writes::add(const Trail& trail, const ObjectArray& target, const ObjectArray& source) {
  const Shape shape = written_shape(trail, to_shape(target.layout().sizes));
  ObjectWrite write{.target = target, .items = {source.front()}};
  const bool is_one_value = source.listed().empty();
  if (!is_one_value) {
    // A source with fewer dimensions is a batch of values, as a tensor would be.
    const Shape given = to_shape(source.layout().sizes);
    if (!broadcasts_to(given, shape)) {
      fail(ErrorKind::Runtime, op_, ": entry ", trail, " takes ", ShapeRef(shape),
           " non-tensor values, but got ", ShapeRef(given));
    }
    const c10::DimVector sizes = pinned(shape);
    const Untraced untraced;
    Tensor cells = source.position_tensor();
    while (std::cmp_greater(cells.dim(), shape.size())) cells = cells.squeeze(0);
    write.items = source.read(to_vector(cells.expand(sizes).contiguous()));
    if (selection_ == nullptr) write.cells = target.positions();
  }
  if (selection_ != nullptr) {
    write.cells = selection_->is_basic() ? view(target, selection_->view()).positions()
                                         : to_vector(positions(target, *selection_));
  }
  if (write.cells) check_no_overlap(trail, target.layout());
  // Rewriting a shared value with an equal one must not turn it into a value per element.
  if (target.listed().empty() && selection_ != nullptr && is_one_value &&
      target.front().equals(source.front()))
    return;
  objects_.push_back(std::move(write));
}

void Writes::add_rows(const Trail& trail, const Tensor& target, const Tensor& source) {
  if (selection_ != nullptr && selection_->view().source.size() != 1)
    fail(ErrorKind::Runtime, op_, ": entry ", trail,
         " is jagged, so only whole rows can be written");
  const Tensor picks =
      selected_rows(router_, shape_of(target).front().guard_int(__FILE__, __LINE__), selection_);
  const bool is_one_value = picks.dim() == 0 || source.dim() == 0;
  const std::vector<Tensor> given =
      is_one_value ? std::vector(picks.numel(), source) : rows_of(source);
  if (picks.dim() > 1 || std::ssize(given) != picks.numel()) {
    fail(ErrorKind::Runtime, op_, ": entry ", trail, " takes ", picks.sizes(),
         " rows, but the value has ", given.size());
  }
  const Selection* const selection = select(nullptr);
  size_t next = 0;
  for (const Tensor& row : rows_at(target, picks)) add(trail, row, given[next++]);
  select(selection);
}

void Writes::clone_aliased_sources() {
  c10::SmallVector<Extent, 8> targets;
  for (const TensorWrite& write : tensors_) targets.push_back(extent_of(write.target));
  std::ranges::sort(targets, {}, &Extent::begin);
  // With a running maximum of the ends, one search tells whether a source meets any target.
  for (size_t i = 1; i < targets.size(); ++i)
    targets[i].end = std::max(targets[i].end, targets[i - 1].end);
  for (TensorWrite& write : tensors_) {
    const Extent own = extent_of(write.source);
    const Extent* past = std::ranges::lower_bound(targets, own.end, {}, &Extent::begin);
    if (past != targets.begin() && (past - 1)->end > own.begin)
      write.source = clone(router_, write.source);
  }
}

bool Writes::write_directly(const TensorWrite& write) const {
  const Selection* selection = write.selection;
  const Tensor& target = write.target;
  const Tensor& source = write.source;
  // Checked again, since an earlier write may have made the target's base require a gradient.
  if (!write.direct || !is_plain(target) || !source.is_contiguous()) return false;
  const int64_t item = target.element_size();
  if (source.numel() == 0 || !worth_copying_directly(source.numel() * item)) return false;
  Layout layout;
  if (selection == nullptr) {
    layout = layout_of(target);
  } else if (!selection->locate(target, layout)) {
    return false;
  }
  const auto first_byte = [&] { return written_storage_bytes(target) + (layout.offset * item); };
  const bool basic = selection == nullptr || selection->is_basic();
  if (source.numel() == 1 && layout.numel() > 1 && worth_copying_directly(layout.numel() * item)) {
    if (selection == nullptr ? target.is_non_overlapping_and_dense()
                             : basic && layout.is_contiguous()) {
      repeat_item(first_byte(), bytes(source), item, layout.numel());
      return true;
    }
    if (basic || !selection->rows().defined() || !layout.is_contiguous(1)) return false;
    // One row is filled, and then copied to all that are picked.
    const Tensor row = allocate(layout.numel(1), target.scalar_type());
    repeat_item(mutable_bytes(row), bytes(source), item, row.numel());
    scatter_rows(first_byte(), bytes(row),
                 {.count = selection->rows().numel(),
                  .size = row.numel() * item,
                  .to_stride = layout.strides[0] * item,
                  .from_stride = 0},
                 selection->rows().const_data_ptr<int64_t>());
    return true;
  }
  if (basic && layout.is_contiguous() && layout.numel() == source.numel()) {
    // For an existing target that is larger than the cache, ATen's loop beats memcpy.
    constexpr int64_t kCacheSize = int64_t{1024} * 1024;
    if (source.numel() * item > kCacheSize) return false;
    std::memcpy(first_byte(), bytes(source), source.numel() * item);
    return true;
  }
  if (layout.sizes.empty() || !layout.is_contiguous(1) || (!basic && !selection->rows().defined()))
    return false;
  const int64_t count = basic ? layout.sizes[0] : selection->rows().numel();
  if (count * layout.numel(1) != source.numel()) return false;
  const int64_t row = layout.numel(1) * item;
  const Rows rows{
      .count = count, .size = row, .to_stride = layout.strides[0] * item, .from_stride = row};
  if (basic) {
    copy_rows(first_byte(), bytes(source), rows);
  } else {
    scatter_rows(first_byte(), bytes(source), rows, selection->rows().const_data_ptr<int64_t>());
  }
  return true;
}

bool Writes::have_separate_targets() const {
  std::vector<Span> spans;
  spans.reserve(tensors_.size());
  for (const TensorWrite& write : tensors_) spans.push_back(span_of(write.target));
  std::ranges::sort(spans, {}, [](const Span& span) { return std::pair(span.space, span.begin); });
  return std::ranges::adjacent_find(spans, [](const Span& one, const Span& next) {
           return one.space == next.space && one.end > next.begin;
         }) == spans.end();
}

void Writes::write_by_operators(const TensorWrite& write, bool fuses) {
  const Selection* selection = write.selection;
  const Tensor target =
      selection == nullptr ? write.target : view(router_, write.target, selection->view());
  const bool basic = selection == nullptr || selection->is_basic();
  Tensor source = write.source;
  const auto rank = static_cast<size_t>(target.dim()) + (basic ? 0 : selection->batch().size()) -
                    (basic ? 0 : selection->view().dims.size());
  while (std::cmp_greater(source.dim(), rank)) source = source.squeeze(0);
  if (router_.hosted(target) || router_.hosted(source)) {
    const Index index = basic ? Index{Ellipsis()} : host_indices(*selection);
    host.call("__setitem__", {target, IndexRef(index), source}, {});
  } else if (source.is_cpu() && !target.is_cpu()) {
    target.fill_(source);
  } else if (basic) {
    fuses ? transfers_.copy(target, source) : void(target.copy_(source));
  } else {
    target.index_put_(aten_indices(*selection, target.device()), source);
  }
}

PendingList Writes::commit_backings() const {
  PendingList pending;
  for (const auto& [target, cells, items] : objects_) {
    const std::shared_ptr<Backing> backing = target.backing();
    if (!backing) continue;
    if (!cells && target.covers_its_cells()) {
      backing->stage({}, items, pending);
    } else if (const std::vector<int64_t> positions = cells ? *cells : target.positions();
               !positions.empty()) {
      backing->stage(positions, items, pending);
    }
  }
  std::ranges::sort(pending, {}, [](const auto& writes) { return writes->place(); });
  for (const auto& writes : pending) writes->prepare();
  for (const auto& writes : pending) writes->commit();
  return pending;
}

void Writes::commit() {
  transfers_.run();
  if (!tensors_.empty()) clone_aliased_sources();
  // Backings are written first, since writing a file can fail and writing memory cannot.
  const PendingList pending = objects_.empty() ? PendingList() : commit_backings();
  const bool fuses = has_device_target_ && tensors_.size() > 1 && have_separate_targets();
  for (const TensorWrite& write : tensors_) {
    if (!write_directly(write)) write_by_operators(write, fuses);
  }
  transfers_.run();
  for (const ObjectWrite& write : objects_) {
    if (write.cells) {
      write.target.write(*write.cells, write.items);
    } else {
      write.target.fill(write.items.front());
    }
  }
  for (const auto& writes : pending) writes->finish();
}

}  // namespace tensorgrove::leaf
