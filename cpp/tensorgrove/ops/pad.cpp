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

/// Pads each leaf of several containers to the longest leaf under the same key.
class SequencePadder {
 public:
  explicit SequencePadder(const PadOptions& options) : options_(options) {}

  /// The padded values, and their masks. Those of non-tensor data are undefined.
  struct Padded {
    std::vector<Value> values;
    std::vector<Value> masks;
  };

  Padded pad_all(const std::vector<Value>& values, size_t parent_rank, const Trail& trail) const {
    const Value& first = values.front();
    for (const Value& value : values) {
      if (!same_kind(value, first) || value.shape().size() != first.shape().size())
        fail(ErrorKind::Runtime, "pad_sequence: the items differ in the kind or the rank of entry ",
             trail);
    }
    if (first.is_nested()) return pad_containers(values, trail);
    Padded padded{.values = values, .masks = std::vector<Value>(values.size())};
    const size_t rank = first.shape().size();
    if (first.is_tensor() ? leaf::is_unbatched(first.tensor()) : !is_batch_dim(rank)) return padded;
    const size_t dim =
        wrap_dim(c10::str("pad_sequence: entry ", trail).c_str(), options_.dim, rank);
    const int64_t length = longest(values, dim);
    for (size_t at = 0; at < values.size(); ++at) {
      const c10::DimVector shape = pinned(values[at].shape());
      c10::DimVector widths(2 * (dim + 1), 0);
      widths[(2 * dim) + (options_.side == Side::Left ? 0 : 1)] = length - shape[dim];
      if (first.is_node()) {
        padded.values[at] = pad(values[at].node(), widths);
        continue;
      }
      const Tensor& tensor = values[at].tensor();
      padded.values[at] = leaf::naming_entry("pad_sequence", trail, [&] {
        return pad_tensor(tensor, widths, options_.value_of ? options_.value_of(trail.path()) : 0);
      });
      if (options_.mask_key) padded.masks[at] = mask_for(tensor, shape, dim, parent_rank, length);
    }
    return padded;
  }

 private:
  bool is_batch_dim(size_t rank) const {
    return options_.dim >= 0 && std::cmp_less(options_.dim, rank);
  }

  static int64_t longest(const std::vector<Value>& values, size_t dim) {
    int64_t length = 0;
    for (const Value& value : values) length = std::max(length, pinned(value.shape())[dim]);
    return length;
  }

  /// The mask of real positions. It spans the batch, and the padded dimension if that is not in it.
  Tensor mask_for(const Tensor& tensor, const c10::DimVector& shape, size_t dim, size_t rank,
                  int64_t length) const {
    c10::DimVector sizes(shape.begin(), shape.begin() + rank);
    if (dim >= rank) sizes.push_back(shape[dim]);
    c10::DimVector full = sizes;
    full[std::min(dim, rank)] = length;
    return pad_to(aten::ones(sizes, at::TensorOptions(at::kBool).device(tensor.device())), full,
                  false, options_.side);
  }

  Padded pad_containers(const std::vector<Value>& values, const Trail& trail) const {
    const size_t rank = values.front().shape().size();
    auto sides =
        c10::fmap(values, [](const Value& value) { return loaded(value.node())->entries(); });
    const Entries keys = sides.front().blank();
    std::vector<Entries> masks(values.size(), keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      const Trail here(trail, keys.key(i));
      const auto column = c10::fmap(sides, [&](const Entries& side) {
        const Value* found = side.find_matching(keys, i);
        if (found == nullptr) fail_missing("pad_sequence", here.path(), side);
        return *found;
      });
      const Padded padded = pad_all(column, rank, here);
      for (size_t at = 0; at < sides.size(); ++at) {
        sides[at].put(keys.key(i), padded.values[at]);
        masks[at].value(i) = padded.masks[at];
      }
    }
    Padded padded;
    for (size_t at = 0; at < sides.size(); ++at) {
      Header header = values[at].node()->header;
      for (size_t dim = 0; dim < rank; ++dim) {
        if (options_.dim < 0 || std::cmp_equal(dim, options_.dim))
          header.batch[dim] = longest(values, dim);
      }
      for_each_entry(sides[at], trail, [&](const Trail& here, Value& value) {
        value = fit("pad_sequence", header, here, value);
      });
      masks[at].compact();
      padded.masks.emplace_back(
          make_node({.batch = header.batch, .device = header.device}, std::move(masks[at])));
      padded.values.emplace_back(make_node(std::move(header), std::move(sides[at])));
    }
    return padded;
  }

  const PadOptions& options_;
};

TensorDict stack_values(const std::vector<Value>& values) {
  return stack(c10::fmap(values, [](const Value& value) { return value.node(); }));
}

/// The range of positions along `dim` where `mask` is set. Throws if it has a gap.
Slice unpadded_range(const Tensor& mask, int64_t dim, const Trail& trail) {
  const Tensor marks =
      mask.movedim(dim, 0).unsqueeze(-1).flatten(1).any(1).nonzero().flatten().cpu();
  const int64_t count = marks.numel();
  const int64_t start = count > 0 ? marks[0].item().toLong() : 0;
  if (count > 0 && marks[-1].item().toLong() != start + count - 1)
    fail(ErrorKind::Value, "unpad_sequence: the mask",
         trail.depth() > 0 ? c10::str(" of entry ", trail) : "", " has a gap");
  return {.start = start, .stop = start + count};
}

Value unpad(const Value& value, const Value& mask, int64_t dim, size_t parent_rank,
            const Trail& trail) {
  if (value.is_tensor()) {
    if (leaf::is_unbatched(value.tensor())) return value;
    if (!mask.is_tensor())
      fail(ErrorKind::Key, "unpad_sequence: there is no mask for entry ", trail);
    const size_t along = wrap_dim("unpad_sequence", dim, value.shape().size());
    const auto last = static_cast<int64_t>(std::min(along, parent_rank));
    const int64_t mask_dim = std::min(last, mask.tensor().dim() - 1);
    if (mask_dim < 0 || mask.shape()[mask_dim] != value.shape()[along])
      fail(ErrorKind::Value, "unpad_sequence: a mask of shape ", mask.shape(),
           " does not fit entry ", trail, " of shape ", value.shape());
    const Index where = along_dim(along, unpadded_range(mask.tensor(), mask_dim, trail));
    const leaf::Router router;
    return leaf::take(router, value.tensor(), leaf::Selection(router, value.shape(), where));
  }
  const TensorDict td = loaded(value.node());
  if (dim >= 0 && std::cmp_less(dim, td.dim())) {
    const Tensor flags = mask.is_node() ? first_tensor(in_memory(mask.node())) : mask.tensor();
    if (!flags.defined())
      fail(ErrorKind::Key, "unpad_sequence: there is no mask for entry ", trail);
    const int64_t mask_dim = std::min(dim, flags.dim() - 1);
    if (mask_dim < 0 || flags.sym_size(mask_dim) != td.batch_size()[dim])
      fail(ErrorKind::Value, "unpad_sequence: a mask of shape ", flags.sym_sizes(),
           " does not fit the batch size ", value.shape());
    return index(td, along_dim(dim, unpadded_range(flags, mask_dim, trail)));
  }
  if (value.is_non_tensor()) return value;
  Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, Value& entry) {
    const Value own = mask.is_nested() ? read_entry(mask.node(), here) : mask;
    entry = fit("unpad_sequence", td->header, here, unpad(entry, own, dim, td.dim(), here));
  });
  return make_node(td->header, std::move(entries));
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

TensorDict pad_sequence(c10::ArrayRef<TensorDict> parts, const PadOptions& options) {
  if (parts.empty()) fail(ErrorKind::Runtime, "pad_sequence: needs at least one tensordict");
  const auto values = c10::fmap(parts, [](const TensorDict& part) { return Value(dense(part)); });
  if (options.mask_key && tensorclass_of(parts.front()->header.tag) != nullptr)
    fail(ErrorKind::Runtime, "pad_sequence: a tensorclass has no place for masks");
  if (options.mask_key && parts.front().contains(*options.mask_key))
    fail(ErrorKind::Value, "pad_sequence: the masks would overwrite the entry ", *options.mask_key);
  const SequencePadder::Padded padded = SequencePadder(options).pad_all(values, 0, Trail());
  const TensorDict result = stack_values(padded.values);
  return options.mask_key ? set(result, *options.mask_key, stack_values(padded.masks)) : result;
}

TensorDict unpad_sequence(const TensorDict& padded, const Value& masks, int64_t dim) {
  if (padded.dim() == 0) fail(ErrorKind::Value, "unpad_sequence: needs a batch dimension");
  if (masks.shape().empty() || masks.shape()[0] != padded.batch_size()[0] ||
      (masks.is_tensor() && masks.shape().size() != 2)) {
    fail(ErrorKind::Value, "unpad_sequence: masks of shape ", masks.shape(),
         " do not fit the batch size ", ShapeRef(padded.batch_size()));
  }
  const TensorDict rows = to_lazystack(dense(padded));
  const Lazy lazy(rows);
  const std::vector<Value> parts = lazy.split("unpad_sequence", Trail(), masks);
  size_t next = 0;
  return lazy.map(
      [&](const TensorDict& row) { return unpad(row, parts[next++], dim, 0, Trail()).node(); });
}

}  // namespace tensorgrove
