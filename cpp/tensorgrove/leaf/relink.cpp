#include "tensorgrove/leaf/relink.h"

#include <algorithm>

namespace tensorgrove::leaf {

std::optional<ObjectArray> relinked(const ObjectArray& copy, const ObjectArray& source,
                                    const Layout& layout) {
  if (layout.sizes != copy.layout().sizes || layout.strides.size() != layout.sizes.size() ||
      layout.numel() == 0)
    return {};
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
