#include <ATen/core/Tensor.h>
#include <ATen/ops/_unsafe_view_ops.h>

#include <unordered_map>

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
#include "tensorgrove/ops/pad.h"

namespace tensorgrove {
namespace {

/// Runs of one value, in any length, shaped like a tensor but for dimension `dim`.
class Filler {
 public:
  Filler(const Tensor& like, c10::DimVector sizes, size_t dim, const at::Scalar& value,
         at::ScalarType dtype)
      : sizes_(std::move(sizes)),
        dim_(dim),
        flat_(aten::full({c10::multiply_integers(sizes_)}, value,
                         at::TensorOptions(dtype).device(like.device()))) {}

  const Tensor& run(int64_t length) {
    Tensor& known = runs_[length];
    if (known.defined()) return known;
    sizes_[dim_] = length;
    return known = flat_.narrow(0, 0, c10::multiply_integers(sizes_)).view(sizes_);
  }

 private:
  c10::DimVector sizes_;
  size_t dim_;
  Tensor flat_;
  std::unordered_map<int64_t, Tensor> runs_;
};

/// Stacks the entries of several containers, each padded to the longest under the same key.
class SequencePadder {
 public:
  explicit SequencePadder(const PadOptions& options) : options_(options) {}

  /// The stacked values, and their mask. That of non-tensor data is undefined.
  struct Padded {
    Value value;
    Value mask;
  };

  /// `parent` is the header that each value's container has once it is padded.
  Padded pad_all(const std::vector<Value>& values, const Header& parent, const Trail& trail) const {
    const Value& first = values.front();
    const size_t rank = first.shape().size();
    for (const Value& value : values) {
      if (!same_kind(value, first) || value.shape().size() != rank)
        fail(ErrorKind::Runtime, "pad_sequence: the items differ in the kind or the rank of entry ",
             trail);
    }
    if (first.is_nested()) return pad_containers(values, trail);
    const bool is_batch_dim = options_.dim >= 0 && std::cmp_less(options_.dim, rank);
    if (first.is_tensor() ? leaf::is_unbatched(first.tensor()) : !is_batch_dim)
      return {.value = stack_entries(values, parent, trail)};
    const size_t dim =
        wrap_dim(c10::str("pad_sequence: entry ", trail).c_str(), options_.dim, rank);
    const auto lengths = c10::fmap(values, [&](const Value& value) {
      return value.shape()[dim].guard_int(__FILE__, __LINE__);
    });
    if (first.is_node()) return {.value = pad_each(values, lengths, dim, 0, parent, trail)};
    const at::Scalar fill = options_.value_of ? options_.value_of(trail.path()) : 0;
    return leaf::naming_entry("pad_sequence", trail, [&]() -> Padded {
      return {.value = are_uniform(values, dim)
                           ? pad_together(values, lengths, dim, fill, parent, trail)
                           : pad_each(values, lengths, dim, fill, parent, trail),
              .mask = options_.mask_key
                          ? mask_for(first.tensor(), lengths, dim, parent.batch.size())
                          : Value()};
    });
  }

 private:
  /// Whether they are ordinary tensors that differ in nothing but their size along `dim`.
  bool are_uniform(const std::vector<Value>& values, size_t dim) const {
    const Tensor& first = values.front().tensor();
    const ShapeRef model = first.sym_sizes();
    return std::ranges::all_of(values, [&](const Value& value) {
      const Tensor& own = value.tensor();
      return !router_.hosted(own) && own.layout() == at::kStrided && !own.is_quantized() &&
             own.dtype() == first.dtype() && own.device() == first.device() &&
             starts_with(own.sym_sizes(), model.slice(0, dim)) &&
             same_shape(own.sym_sizes().slice(dim + 1), model.slice(dim + 1));
    });
  }

  /// Stacks `body(at)`, of `lengths[at]` along `dim`, with a run of `filler` beside each. That is
  /// one concatenation, and so one kernel and one autograd node, however many items there are.
  Tensor stack_runs(const std::vector<int64_t>& lengths, size_t dim, Filler& filler,
                    c10::function_ref<const Tensor&(size_t)> body) const {
    const int64_t longest = std::ranges::max(lengths);
    std::vector<const Tensor*> pieces;
    pieces.reserve(2 * lengths.size());
    for (size_t at = 0; at < lengths.size(); ++at) {
      if (options_.side == Side::Right) pieces.push_back(&body(at));
      if (lengths[at] < longest) pieces.push_back(&filler.run(longest - lengths[at]));
      if (options_.side == Side::Left) pieces.push_back(&body(at));
    }
    Tensor all = leaf::join_directly(router_, pieces, dim, leaf::Joining::Cat);
    const auto along = static_cast<int64_t>(dim);
    if (!all.defined())
      all = aten::cat(c10::fmap(pieces, [](const Tensor* piece) { return *piece; }), along);
    c10::DimVector sizes = pinned(all.sym_sizes());
    sizes[dim] = longest;
    sizes.insert(sizes.begin() + along, std::ssize(lengths));
    // To autograd the result is no view, as that of `stack` is none.
    const Tensor rows =
        at::_ops::_unsafe_view::call(all.contiguous(), c10::fromIntArrayRefSlow(sizes));
    return dim == 0 ? rows : rows.movedim(along, 0).clone(at::MemoryFormat::Contiguous);
  }

  Value pad_together(const std::vector<Value>& values, const std::vector<int64_t>& lengths,
                     size_t dim, const at::Scalar& fill, const Header& parent,
                     const Trail& trail) const {
    const Tensor& first = values.front().tensor();
    const auto [shortest, longest] = std::ranges::minmax(lengths);
    c10::DimVector sizes = pinned(first.sym_sizes());
    sizes[dim] = longest;
    if (!starts_with(to_shape(sizes), parent.batch))
      fail_shape("pad_sequence", trail, to_shape(sizes), parent.batch);
    if (shortest < longest) leaf::check_holds(first.scalar_type(), fill);
    sizes[dim] = longest - shortest;
    Filler filler(first, sizes, dim, shortest < longest ? fill : 0, first.scalar_type());
    return stack_runs(lengths, dim, filler,
                      [&](size_t at) -> const Tensor& { return values[at].tensor(); });
  }

  /// The plain route, for non-tensor data, tensor subclasses and mixed dtypes.
  Value pad_each(std::vector<Value> values, const std::vector<int64_t>& lengths, size_t dim,
                 const at::Scalar& fill, const Header& parent, const Trail& trail) const {
    const int64_t longest = std::ranges::max(lengths);
    c10::DimVector widths(2 * (dim + 1), 0);
    for (size_t at = 0; at < values.size(); ++at) {
      widths[(2 * dim) + (options_.side == Side::Left ? 0 : 1)] = longest - lengths[at];
      Value& value = values[at];
      c10::DimVector sizes = pinned(value.shape().slice(0, dim + 1));
      sizes[dim] = longest;
      value = value.is_node() ? Value(pad(value.node(), widths))
                              : Value(pad_to(value.tensor(), sizes, fill, options_.side));
    }
    return stack_entries(values, parent, trail);
  }

  /// Stacks the values as entries at `trail`, so that errors name their key.
  static Value stack_entries(const std::vector<Value>& values, const Header& parent,
                             const Trail& trail) {
    if (trail.depth() == 0)
      return stack(c10::fmap(values, [](const Value& value) { return value.node(); }));
    const Key key(trail.path().join("."));
    const TensorDict stacked = stack(c10::fmap(values, [&](const Value& value) {
      Entries entries;
      entries.append(key, fit("pad_sequence", parent, trail, value));
      return make_node(parent, std::move(entries));
    }));
    return stacked->entries().value(0);
  }

  /// The mask of real positions. It spans the batch, and the padded dimension if that is not in it.
  Tensor mask_for(const Tensor& first, const std::vector<int64_t>& lengths, size_t dim,
                  size_t rank) const {
    c10::DimVector sizes = pinned(first.sym_sizes().slice(0, rank));
    if (dim >= rank) sizes.push_back(0);
    const size_t along = std::min(dim, rank);
    sizes[along] = std::ranges::max(lengths);
    Filler real(first, sizes, along, true, at::kBool);
    Filler padding(first, sizes, along, false, at::kBool);
    return stack_runs(lengths, along, padding,
                      [&](size_t at) -> const Tensor& { return real.run(lengths[at]); });
  }

  /// The header of the stack of these containers, once they are padded. `stack` makes the checks.
  Header stacked_header(const std::vector<Value>& values, const Trail& trail) const {
    const Header& first = values.front().node()->header;
    Shape longest = first.batch;
    const auto is_padded = [&](size_t dim) {
      return options_.dim < 0 || std::cmp_equal(dim, options_.dim);
    };
    for (size_t dim = 0; dim < longest.size(); ++dim) {
      if (!is_padded(dim)) continue;
      int64_t length = 0;
      for (const Value& value : values)
        length = std::max(length, value.shape()[dim].guard_int(__FILE__, __LINE__));
      longest[dim] = length;
    }
    const auto shells = c10::fmap(values, [&](const Value& value) -> Value {
      Header header = value.node()->header;
      for (size_t dim = 0; dim < longest.size(); ++dim) {
        if (is_padded(dim)) header.batch[dim] = longest[dim];
      }
      return make_node(std::move(header));
    });
    return stack_entries(shells, {}, trail).node()->header;
  }

  Padded pad_containers(const std::vector<Value>& values, const Trail& trail) const {
    const Header header = stacked_header(values, trail);
    const Header row{.batch = without_dim(header.batch, 0),
                     .names = header.names.without_dim(0),
                     .device = header.device};
    const auto sides =
        c10::fmap(values, [](const Value& value) { return value.node()->entries(); });
    const Entries& first = sides.front();
    Entries entries = first.blank();
    Entries masks = first.blank();
    for (size_t i = 0; i < first.size(); ++i) {
      const Trail here(trail, first.key(i));
      const auto column = c10::fmap(sides, [&](const Entries& side) {
        const Value* found = side.find_matching(first, i);
        if (found == nullptr) fail_missing("pad_sequence", here.path(), side);
        return *found;
      });
      Padded padded = pad_all(column, row, here);
      entries.value(i) = std::move(padded.value);
      masks.value(i) = std::move(padded.mask);
    }
    for (size_t at = 1; at < sides.size(); ++at) {
      if (sides[at].size() == first.size()) continue;
      const c10::ArrayRef<Key> keys = sides[at].keys();
      const Key& extra =
          *std::ranges::find_if(keys, [&](const Key& key) { return first.find(key) == nullptr; });
      fail(ErrorKind::Runtime, "pad_sequence: item ", at, " has the key ", Trail(trail, extra),
           ", but item 0 has not");
    }
    masks.compact();
    return {.value = make_node(header, std::move(entries)),
            .mask = make_node({.batch = header.batch, .device = header.device}, std::move(masks))};
  }

  const PadOptions& options_;
  leaf::Router router_;
};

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

TensorDict pad_sequence(c10::ArrayRef<TensorDict> parts, const PadOptions& options) {
  if (parts.empty()) fail(ErrorKind::Runtime, "pad_sequence: needs at least one tensordict");
  const auto values = c10::fmap(parts, [](const TensorDict& part) { return Value(dense(part)); });
  if (options.mask_key && tensorclass_of(parts.front()->header.tag) != nullptr)
    fail(ErrorKind::Runtime, "pad_sequence: a tensorclass has no place for masks");
  if (options.mask_key && parts.front().contains(*options.mask_key))
    fail(ErrorKind::Value, "pad_sequence: the masks would overwrite the entry ", *options.mask_key);
  const SequencePadder::Padded padded = SequencePadder(options).pad_all(values, {}, Trail());
  const TensorDict& result = padded.value.node();
  return options.mask_key ? set(result, *options.mask_key, padded.mask) : result;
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
