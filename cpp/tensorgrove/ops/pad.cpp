#include "tensorgrove/ops/pad.h"

#include "tensorgrove/core/advice.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/leaf/operator.h"
#include "tensorgrove/leaf/untraced.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

Tensor pad_tensor(const Tensor& tensor, c10::IntArrayRef widths, const at::Scalar& value) {
  // torch counts from the last dimension.
  Shape reversed(2 * tensor.dim(), SymInt(0));
  TORCH_CHECK(widths.size() <= reversed.size(), "the tensor has too few dimensions");
  for (size_t at = 0; at < widths.size(); ++at)
    reversed[reversed.size() - 2 - at + (2 * (at % 2))] = widths[at];
  if (std::ranges::any_of(widths, [](int64_t width) { return width > 0; }))
    leaf::check_holds(tensor.scalar_type(), value);
  return leaf::Operator("constant_pad_nd")(leaf::Router(), {tensor, ShapeRef(reversed), value});
}

ObjectArray pad_objects(const ObjectArray& array, c10::IntArrayRef widths) {
  if (std::ranges::count(widths, 0) == std::ssize(widths)) return leaf::copy(array);
  const leaf::Untraced untraced;
  const Tensor cells = pad_tensor(array.position_tensor(), widths, -1).contiguous();
  std::vector<Object> items(cells.numel());
  for (size_t i = 0; i < items.size(); ++i) {
    if (const int64_t cell = cells.const_data_ptr<int64_t>()[i]; cell >= 0)
      items[i] = array.read(cell).front();
  }
  return {std::move(items), cells.sizes()};
}

TensorDict pad_lazy(const TensorDict& td, c10::IntArrayRef widths, const at::Scalar& value) {
  const Lazy lazy(td);
  c10::DimVector rest(widths);
  rest.resize(std::max(rest.size(), 2 * (lazy.dim() + 1)));
  const int64_t before = rest[2 * lazy.dim()];
  const int64_t after = rest[(2 * lazy.dim()) + 1];
  rest.erase(rest.begin() + (2 * lazy.dim()), rest.begin() + (2 * lazy.dim()) + 2);
  if (lazy.size() == 0) return pad(dense(td), widths, value);
  std::vector<TensorDict> members;
  members.reserve(std::max<int64_t>(before + std::ssize(lazy) + after, 0));
  for (int64_t at = -before; at < std::ssize(lazy) + after; ++at) {
    members.push_back(pad(lazy[std::clamp<int64_t>(at, 0, std::ssize(lazy) - 1)], rest, value));
    if (at >= 0 && at < std::ssize(lazy)) continue;
    // A new member has the keys and shapes of the nearest one.
    members.back() = rebuild(
        members.back(),
        {.op = "pad",
         .tensor =
             [&](const Tensor& tensor) {
               if (leaf::is_unbatched(tensor)) return tensor;
               leaf::check_holds(tensor.scalar_type(), value);
               return tensor.fill_(value);
             },
         .objects =
             [](const ObjectArray& array) { return ObjectArray(Object(), array.layout().sizes); }});
  }
  Header header = lazy.header();
  header.batch[lazy.dim()] = 0;
  return make_lazy(std::move(members), lazy.dim(), std::move(header), lazy.name());
}

}  // namespace

TensorDict pad(const TensorDict& td, c10::IntArrayRef widths, const at::Scalar& value) {
  if (widths.size() % 2 != 0 || widths.size() > 2 * td.dim()) {
    fail(ErrorKind::Runtime, "pad: needs two widths for each padded dimension of ",
         ShapeRef(td.batch_size()), ", got ", widths, batch_size_advice(td.dim()));
  }
  Shape batch = td.batch_size();
  for (size_t dim = 0; 2 * dim < widths.size(); ++dim) {
    const int64_t before = widths[2 * dim];
    const int64_t after = widths[(2 * dim) + 1];
    if (is_ragged(batch[dim])) continue;
    if (batch[dim] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < 0)
      fail(ErrorKind::Runtime, "pad: the widths ", widths, " cut more than the batch size ",
           ShapeRef(td.batch_size()), " has");
    batch[dim] += before + after;
  }
  if (!is_ragged(batch)) check_sizes("pad", batch);
  return rebuild(td,
                 {.op = "pad",
                  .tensor = [&](const Tensor& tensor) { return pad_tensor(tensor, widths, value); },
                  .objects = [&](const ObjectArray& array) { return pad_objects(array, widths); },
                  .lazy = [&](const TensorDict& lazy) { return pad_lazy(lazy, widths, value); },
                  .rank = td.dim(),
                  .batch = batch,
                  .names = td->header.names});
}

Tensor pad_to(const Tensor& tensor, c10::IntArrayRef sizes, const at::Scalar& value, Side side) {
  c10::DimVector widths(2 * sizes.size(), 0);
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    widths[(2 * dim) + (side == Side::Left ? 0 : 1)] =
        sizes[dim] - tensor.size(static_cast<int64_t>(dim));
  return pad_tensor(tensor, widths, value);
}

}  // namespace tensorgrove
