#include "tensorgrove/leaf/relink.h"

#include <algorithm>

namespace tensorgrove::leaf {
namespace {

/// `relinked` for uniform arrays, in a time that does not grow with the batch.
std::optional<ObjectArray> relinked_value(const ObjectArray& copy, const ObjectArray& source,
                                          Layout layout) {
  int64_t room = source.layout().numel() - 1 - std::max<int64_t>(layout.offset, 0);
  for (size_t dim = 0; dim < layout.sizes.size() && room >= 0; ++dim) {
    const int64_t steps = layout.sizes[dim] - 1;
    if (steps == 0) continue;
    const int64_t stride = layout.strides[dim];
    room = stride < 0 || stride > room / steps ? -1 : room - (steps * stride);
  }
  if (room < 0 || layout.offset < 0 || !source.front().equals(copy.front())) return {};
  layout.offset += source.layout().offset;
  return source.view(std::move(layout), copy.listed());
}

}  // namespace

std::optional<ObjectArray> relinked(const ObjectArray& copy, const ObjectArray& source,
                                    const Layout& layout) {
  if (layout.sizes != copy.layout().sizes || layout.strides.size() != layout.sizes.size() ||
      layout.numel() == 0)
    return {};
  if (source.is_uniform() && copy.is_uniform() && source.layout().is_contiguous())
    return relinked_value(copy, source, layout);
  const std::vector<int64_t> all = source.positions();
  std::vector<int64_t> cells = copy.view(layout, {}).positions();
  for (int64_t& cell : cells) {
    if (cell < 0 || cell >= std::ssize(all)) return {};
    cell = all[cell];
  }
  Layout found{.sizes = layout.sizes, .offset = cells.front()};
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim)
    found.strides.push_back(layout.sizes[dim] > 1 ? cells[layout.numel(dim + 1)] - cells[0] : 1);
  ObjectArray view = source.view(std::move(found), copy.listed());
  const auto are_equal = [](const Object& a, const Object& b) { return a.equals(b); };
  if (view.positions() != cells || !std::ranges::equal(view.items(), copy.items(), are_equal))
    return {};
  return view;
}

}  // namespace tensorgrove::leaf
