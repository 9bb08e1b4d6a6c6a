#include "tensorgrove/core/non_tensor.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/backing.h"
#include "tensorgrove/core/sharing.h"

namespace tensorgrove {

ObjectArray::ObjectArray(Object fill, c10::IntArrayRef sizes)
    : cells_(std::make_shared<Cells>()), layout_(Layout::contiguous(sizes)) {
  check_sizes("non-tensor data", to_shape(sizes));
  cells_->count = layout_.numel();
  cells_->uniform = true;
  cells_->items.push_back(std::move(fill));
}

ObjectArray::ObjectArray(std::vector<Object> items, c10::IntArrayRef sizes)
    : cells_(std::make_shared<Cells>()),
      layout_(Layout::contiguous(sizes)),
      listed_(DimSet::first(sizes.size())) {
  check_sizes("non-tensor data", to_shape(sizes));
  cells_->count = layout_.numel();
  if (std::cmp_not_equal(items.size(), cells_->count)) {
    fail(ErrorKind::Value, items.size(), " non-tensor values cannot fill the shape ", sizes);
  }
  cells_->items = std::move(items);
}

void ObjectArray::refresh() const {
  const std::shared_ptr<Backing> backing = cells_->backing;
  backing->refresh(all_cells());
}

Object ObjectArray::front() const {
  if (is_uniform()) return cells_->items.front();
  return layout_.numel() > 0 ? cells_->items.at(layout_.offset) : Object();
}

std::vector<int64_t> ObjectArray::positions() const {
  std::vector<int64_t> positions{layout_.offset};
  for (size_t dim = 0; dim < layout_.sizes.size(); ++dim) {
    std::vector<int64_t> finer;
    finer.reserve(positions.size() * layout_.sizes[dim]);
    for (const int64_t start : positions) {
      for (int64_t i = 0; i < layout_.sizes[dim]; ++i)
        finer.push_back(start + (i * layout_.strides[dim]));
    }
    positions = std::move(finer);
  }
  return positions;
}

Tensor ObjectArray::position_tensor() const {
  // The range is cached, so that sampling a few rows of a large buffer does not build it each time.
  if (!cells_->iota.defined() || cells_->iota.numel() < cells_->count)
    cells_->iota = aten::arange(cells_->count * (cells_->iota.defined() ? 2 : 1), at::kLong);
  return cells_->iota.as_strided(layout_.sizes, layout_.strides, layout_.offset);
}

std::vector<Object> ObjectArray::read(c10::IntArrayRef positions) const {
  std::vector<Object> items;
  items.reserve(positions.size());
  const Cells& cells = current();
  for (const int64_t at : positions) items.push_back(cells.items.at(cells.uniform ? 0 : at));
  return items;
}

void ObjectArray::write(c10::IntArrayRef positions, c10::ArrayRef<Object> items) const {
  if (positions.empty() ||
      (cells_->uniform && items.size() == 1 && items.front().is(cells_->items.front())))
    return;
  std::vector<Object> replaced;  // released last, since that can run host code
  replaced.reserve(positions.size());
  if (cells_->uniform) {
    const Object fill = cells_->items.front();
    cells_->items.assign(cells_->count, fill);
    cells_->uniform = false;
    replaced.push_back(fill);
  }
  cells_->written = true;
  cells_->version += positions.size();
  // Past a share of the cells, reading them all anew costs little more than the writes did.
  const auto most_noted = static_cast<size_t>(cells_->count / 16);
  if (cells_->recent.size() + positions.size() > most_noted) cells_->recent.clear();
  if (positions.size() <= most_noted)
    cells_->recent.insert(cells_->recent.end(), positions.begin(), positions.end());
  for (size_t i = 0; i < positions.size(); ++i) {
    replaced.push_back(
        std::exchange(cells_->items.at(positions[i]), items[items.size() == 1 ? 0 : i]));
  }
}

void ObjectArray::fill(const Object& value) const {
  if (!covers_its_cells()) return write(positions(), value);
  const std::vector<Object> replaced = std::exchange(cells_->items, {value});
  cells_->uniform = true;
  cells_->written = false;
  ++cells_->version;
  cells_->recent.clear();
}

std::optional<c10::IntArrayRef> ObjectArray::written_since(uint64_t version) const {
  const Cells& cells = current();
  if (cells.version - version > cells.recent.size()) return std::nullopt;
  return c10::IntArrayRef(cells.recent).slice(cells.recent.size() - (cells.version - version));
}

bool ObjectArray::extend(const ObjectArray& more) {
  if (cells_->backing || cells_->uniform || !spans_its_cells()) return false;
  for (size_t dim = 0; dim < layout_.sizes.size(); ++dim) {
    if (!listed().has(dim)) return false;
  }
  std::ranges::move(more.items(), std::back_inserter(cells_->items));
  cells_->count = std::ssize(cells_->items);
  layout_.sizes[0] += more.layout_.sizes[0];
  layout_ = Layout::contiguous(layout_.sizes);
  return true;
}

bool ObjectArray::covers_its_cells() const {
  return layout_.numel() == cells_->count && !layout_.overlaps_itself();
}

bool ObjectArray::spans_its_cells() const {
  return layout_.numel() == cells_->count && layout_.is_contiguous();
}

ObjectArray ObjectArray::with_own_cells() const {
  const bool is_one = is_uniform() || listed().empty();
  return (is_one ? ObjectArray(front(), layout_.sizes) : ObjectArray(items(), layout_.sizes))
      .listing(listed());
}

void ObjectArray::visit(Visitor visitor) const {
  const auto visit_items = [this](Visitor each) {
    for (const Object& item : cells_->items) item.visit(each);
  };
  if (cells_.use_count() == 1) return visit_items(visitor);
  PartListener::announce({.identity = cells_.get(),
                          .owners = static_cast<size_t>(cells_.use_count()),
                          .visit = visit_items,
                          .own = [this]() -> PartOwner {
                            return [self = *this](Visitor each) { self.visit(each); };
                          }});
}

ObjectArray NonTensorNode::array() const {
  return has_layout() ? array_ : ObjectArray(front(), pinned(header.batch));
}

void NonTensorNode::insert(int64_t position, const ObjectArray& rows) {
  c10::DimVector sizes = pinned(header.batch);
  const c10::IntArrayRef added = rows.layout().sizes;
  if (!sizes.empty() && sizes[0] == 0) {
    sizes = added;
    sizes[0] = 0;
  }
  if (sizes.empty() || added.slice(1) != c10::IntArrayRef(sizes).slice(1))
    fail(ErrorKind::Runtime, "insert: rows of batch size ", added.slice(1),
         " do not fit non-tensor data of batch size ", ShapeRef(header.batch));
  const bool extends = position == sizes[0] && position > 0 && has_layout();
  sizes[0] += added[0];
  if (extends && array_.extend(rows)) {
    header.batch = to_shape(sizes);
    return;
  }
  std::vector<Object> items = array().items();
  const std::vector<Object> more = rows.items();
  items.insert(items.begin() + (position * rows.layout().numel(1)), more.begin(), more.end());
  header.batch = to_shape(sizes);
  set_array(ObjectArray(std::move(items), sizes));
}

void NonTensorNode::visit(Visitor visitor) const {
  Node::visit(visitor);
  array_.visit(visitor);
}

void NonTensorNode::clear() {
  Node::clear();
  set_array(ObjectArray(Object(), {}));
}

TensorDict non_tensor(Object value, Header header) {
  ObjectArray array(std::move(value), concrete(header.batch).value_or(c10::IntArrayRef()));
  return TensorDict(make_ref<NonTensorNode>(std::move(header), std::move(array)));
}

TensorDict non_tensor(ObjectArray array, Header header) {
  header.batch = to_shape(array.layout().sizes);
  return TensorDict(make_ref<NonTensorNode>(std::move(header), std::move(array)));
}

NonTensorNode& as_non_tensor(const TensorDict& td) {
  if (td->kind() != Node::Kind::NonTensor) {
    fail(ErrorKind::Type, "expected non-tensor data, got a tensordict");
  }
  return static_cast<NonTensorNode&>(*td);
}

}  // namespace tensorgrove
