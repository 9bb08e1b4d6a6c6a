#include <list>

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/unbatched.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/detail/edit.h"
#include "tensorgrove/ops/detail/flag_index.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/ragged.h"
#include "tensorgrove/ops/rebatch.h"

namespace tensorgrove {
namespace {

/// A value that is written to every tensor of a container.
using FillValue = std::variant<Tensor, at::Scalar>;

/// How the batch size of a source lines up with the selected one.
struct Alignment {
  Alignment(ShapeRef selected, const TensorDict& source) : rank(source.dim()) {
    const ShapeRef given = source.batch_size();
    const bool broadcasts = given.size() <= selected.size() && broadcasts_to(given, selected);
    if (!broadcasts && !starts_with(given, selected) && !starts_with(selected, given)) {
      fail(ErrorKind::Runtime, "assign: the index selects a batch of size ", selected,
           ", but the value has batch size ", given);
    }
    is_broadcast = broadcasts && !given.empty();
  }

  size_t rank;
  bool is_broadcast;
};

/// One indexed write of a container, a tensor or a number into a container.
class Assignment {
 public:
  void write_container(const TensorDict& td, IndexRef where, const TensorDict& source,
                       const Trail& trail) {
    if ((td->kind() == Node::Kind::NonTensor) != (source->kind() == Node::Kind::NonTensor)) {
      fail(ErrorKind::Type, "assign: cannot write ", Value(source).description(), " into part of ",
           Value(td).description());
    }
    if (!td->has_entries()) return write_indirectly(td, where, source, trail);
    within(td, where, [&](const Part& part) {
      write(part, Alignment(part.selection.batch(), source), td, source, trail);
    });
  }

  void write_to_all(const TensorDict& td, IndexRef where, const FillValue& source,
                    const Trail& trail) {
    if (td->has_entries())
      return within(td, where, [&](const Part& part) { fill(part, td, source, trail); });
    if (td->is_store()) {
      const auto on_draft = [source](const TensorDict& draft) {
        std::visit([&](const auto& given) { assign(draft, {}, given); }, source);
      };
      return edit_.defer({.store = td,
                          .kind = StoreChange::Kind::Arithmetic,
                          .where = Index(where.begin(), where.end()),
                          .apply = on_draft});
    }
    const Lazy lazy(td);
    if (const auto* tensor = std::get_if<Tensor>(&source); tensor != nullptr && tensor->dim() > 0)
      return write_indirectly(td, where, with_tensor_everywhere(td, *tensor, trail), trail);
    for (const LazyIndex::Pick& pick : LazyIndex(lazy, where).picks)
      write_to_all(pick.member, pick.where, source, trail);
  }

  void commit() { edit_.commit(); }

 private:
  /// An index, resolved against the container that it was given for.
  struct Part {
    const leaf::Selection& selection;
    IndexRef where;

    /// The index for a nested lazy stack, which may have more batch dimensions.
    Index nested() const { return leaf::expand_ellipsis(selection.view().source, where); }
  };

  void within(const TensorDict& td, IndexRef where, c10::function_ref<void(const Part&)> action) {
    const leaf::Selection& selection =
        first_selection_ ? more_selections_.emplace_back(router_, td.batch_size(), where)
                         : first_selection_.emplace(router_, td.batch_size(), where);
    const leaf::Selection* outer = edit_.writes().select(&selection);
    action({.selection = selection, .where = where});
    edit_.writes().select(outer);
  }

  void write(const Part& part, const Alignment& alignment, const Value& target, const Value& source,
             const Trail& trail) {
    if (target.is_tensor() && leaf::is_unbatched(target.tensor()))
      return write_unbatched(part, target, source, trail);
    if (!target.is_nested() || !source.is_nested()) return edit_.write(trail, target, source);
    const TensorDict& parent = target.node();
    if (!parent->has_entries())
      return write_indirectly(parent, part.nested(), source.node(), trail);
    check_same_fields(parent, source.node());
    const Entries entries = entries_of("assign", source.node(), trail);
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      const Value& value = entries.value(i);
      const Value* found = parent->entries().find_matching(entries, i);
      const Value entry =
          found != nullptr ? *found : edit_.put(parent, here, blank_like(part, alignment, value));
      write(part, alignment, entry, value, here);
    }
  }

  /// An UnbatchedTensor has no rows, so it may change only if the whole batch is written.
  void write_unbatched(const Part& part, const Value& target, const Value& source,
                       const Trail& trail) {
    if (source.is_tensor() && leaf::is_same_view(target.tensor(), source.tensor())) return;
    if (source.is_tensor() && !covers_batch(part.selection)) {
      if (leaf::has_same_values(target.tensor(), source.tensor())) return;
      fail(ErrorKind::Runtime, "assign: entry ", trail,
           " is an UnbatchedTensor, which is one value for all rows, so some rows cannot get "
           "another. Set the entry itself, or make it a plain tensor.");
    }
    const leaf::Selection* selection = edit_.writes().select(nullptr);
    edit_.write(trail, target, source);
    edit_.writes().select(selection);
  }

  static bool covers_batch(const leaf::Selection& selection) {
    const c10::DimVector sizes = pinned(selection.view().source);
    const int64_t count = c10::multiply_integers(sizes);
    if (c10::multiply_integers(pinned(selection.batch())) < count) return false;
    if (selection.is_basic()) return true;
    const Tensor rows = leaf::positions(ObjectArray(Object(), sizes), selection);
    return rows.flatten().bincount().count_nonzero().item<int64_t>() == count;
  }

  static void check_same_fields(const TensorDict& td, const TensorDict& source) {
    if (td->header.tag.is(source->header.tag)) return;
    const Schema* own = tensorclass_of(td->header.tag);
    const Schema* given = tensorclass_of(source->header.tag);
    if (own != nullptr && given != nullptr &&
        !std::ranges::is_permutation(own->fields, given->fields)) {
      fail(ErrorKind::Value, "assign: ", source->header.tag.class_name(), " has other fields than ",
           td->header.tag.class_name());
    }
  }

  /// A new entry of zeros or none for the whole batch, whose rows are shaped like those of `value`.
  Value blank_like(const Part& part, const Alignment& alignment, const Value& value) const {
    if (value.is_tensor() && leaf::is_unbatched(value.tensor()))
      return leaf::clone(router_, value.tensor());
    const ShapeRef shape = value.shape();
    const ShapeRef selected = part.selection.batch();
    const bool spans_selection = !alignment.is_broadcast && starts_with(shape, selected);
    const size_t rank = spans_selection ? selected.size() : std::min(alignment.rank, shape.size());
    Shape full = concat(part.selection.view().source, shape.slice(rank));
    if (value.is_tensor()) return leaf::new_zeros(router_, value.tensor(), full);
    const Header& own = value.node()->header;
    if (value.is_non_tensor()) {
      const Object fill = is_metadata(own.tag) ? as_non_tensor(value.node()).front() : Object();
      return non_tensor(
          fill, {.batch = std::move(full), .tag = is_metadata(own.tag) ? own.tag : Object()});
    }
    const Names names = own.names.with_head(rank, {}, part.selection.view().source.size());
    return make_node({.batch = std::move(full),
                      .names = names,
                      .tag = value.is_lazy() ? dense_tag(own.tag) : own.tag});
  }

  /// `write_container` for a lazy stack or a store.
  void write_indirectly(const TensorDict& td, IndexRef where, const TensorDict& source,
                        const Trail& trail) {
    if (td->is_store()) {
      const auto on_draft = [](Edit&, const TensorDict& draft, const Value& given) {
        assign(draft, {}, given);
      };
      edit_.defer(td, {}, source, Edit::Writing::InPlace, on_draft)
          .where.emplace(where.begin(), where.end());
      return;
    }
    const Lazy lazy(td);
    const LazyIndex resolved(lazy, where);
    const bool is_cut = !resolved.grid.empty() && !is_ragged(td.batch_size());
    if (!is_cut && !resolved.picks.empty()) check_part_for_each(resolved, source);
    const TensorDict whole =
        is_cut ? broadcast_source(td, leaf::Selection(router_, td.batch_size(), where).batch(),
                                  source, trail)
               : source;
    for (size_t at = 0; at < resolved.picks.size(); ++at) {
      const LazyIndex::Pick& pick = resolved.picks[at];
      write_container(pick.member, pick.where, index(whole, resolved.part(at)), trail);
    }
  }

  /// Nothing is broadcast to a ragged batch, so `source` needs exactly one part for each member.
  static void check_part_for_each(const LazyIndex& resolved, const TensorDict& source) {
    const ShapeRef given = source.batch_size();
    if (!starts_with(given.slice(std::min(resolved.place, given.size())),
                     to_shape(resolved.grid))) {
      fail(ErrorKind::Runtime, "assign: the index selects ", c10::IntArrayRef(resolved.grid),
           " members of a ragged stack at dimension ", resolved.place,
           ", but the value has batch size ", given);
    }
  }

  /// `source` broadcast to the batch size `selected`, so that it can be cut into members' parts.
  TensorDict broadcast_source(const TensorDict& td, const Shape& selected, const TensorDict& source,
                              const Trail& trail) const {
    const Alignment alignment(selected, source);
    if (starts_with(source.batch_size(), selected) && (source.dim() > 0 || selected.empty()))
      return source;
    if (alignment.is_broadcast) return expand(source, selected);
    return broadcast_leaves(td, selected, source, {}, trail).node();
  }

  /// `broadcast_source` for a source whose batch size is too short to say which dimensions of its
  /// leaves are features. The entries of `td` decide that.
  Value broadcast_leaves(const TensorDict& td, const Shape& selected, const Value& value,
                         const Path& path, const Trail& trail) const {
    if (value.is_tensor() && !leaf::is_unbatched(value.tensor())) {
      const ShapeRef shape = value.shape();
      const size_t own =
          starts_with(shape, selected) ? shape.size() - selected.size() : shape.size();
      const size_t features = td.contains(path) ? item_shape(td, path).size() - td.dim() : own;
      Shape full = selected;
      full.append(features - std::min(features, shape.size()), SymInt(1));
      full = concat(full, shape.slice(shape.size() - std::min(features, shape.size())));
      return leaf::naming_entry("assign", trail,
                                [&] { return value.tensor().expand_symint(full); });
    }
    if (!value.is_nested() || !value.node()->has_entries())
      return fit("assign", {.batch = selected}, trail, value);
    Entries entries = value.node()->entries();
    for_each_entry(entries, trail, [&](const Trail& here, Value& entry) {
      entry = broadcast_leaves(td, selected, entry, path / here.key(), here);
    });
    return make_node({.batch = selected, .tag = value.node()->header.tag}, std::move(entries));
  }

  /// A container with `tensor` in place of each tensor of `td`.
  static TensorDict with_tensor_everywhere(const TensorDict& td, const Tensor& tensor,
                                           const Trail& trail) {
    Entries entries;
    for (const Key& key : keys_of(td)) {
      const Trail here(trail, key);
      const Value value = outline_entry(td, here);
      if (value.is_nested())
        entries.append(key, with_tensor_everywhere(value.node(), tensor, here));
      else if (value.is_tensor())
        entries.append(key, tensor);
    }
    return make_node({}, std::move(entries));
  }

  void fill(const Part& part, const TensorDict& td, const FillValue& source, const Trail& trail) {
    if (!td->has_entries()) return write_to_all(td, part.nested(), source, trail);
    const Entries entries = td->entries();
    for_each_entry(entries, trail, [&](const Trail& here, const Value& value) {
      if (value.is_node()) {
        fill(part, value.node(), source, here);
      } else if (leaf::is_unbatched(value.tensor())) {
        return;
      } else if (const auto* tensor = std::get_if<Tensor>(&source)) {
        edit_.writes().add(here, value.tensor(), *tensor);
      } else {
        edit_.writes().add_fill(here, value.tensor(), std::get<at::Scalar>(source));
      }
    });
  }

  leaf::Router router_;
  std::optional<leaf::Selection> first_selection_;
  /// Further selections, for the members of lazy stacks. They must not move until `commit`.
  std::list<leaf::Selection> more_selections_;
  Edit edit_{"assign", router_};
};

void assign_to_all(const TensorDict& td, IndexRef where, const FillValue& source) {
  if (!Value(td).is_nested())
    fail(ErrorKind::Type, "assign: cannot write numbers into non-tensor data");
  Assignment assignment;
  assignment.write_to_all(td, where, source, Trail());
  assignment.commit();
}

}  // namespace

void assign(const TensorDict& td, IndexRef where, const Value& source) {
  if (const Tensor mask = flag_as_mask(td, where); mask.defined())
    return assign(td, IndexItem(mask), source);
  if (source.is_tensor()) return assign_to_all(td, where, source.tensor());
  Assignment assignment;
  assignment.write_container(td, where, source.node(), Trail());
  assignment.commit();
}

void assign(const TensorDict& td, IndexRef where, const at::Scalar& source) {
  if (const Tensor mask = flag_as_mask(td, where); mask.defined())
    return assign(td, IndexItem(mask), source);
  assign_to_all(td, where, source);
}

}  // namespace tensorgrove
