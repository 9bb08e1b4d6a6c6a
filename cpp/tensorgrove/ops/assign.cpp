#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/edit.h"
#include "tensorgrove/ops/index.h"

namespace tensorgrove {
namespace {

/// One indexed write of a container, a tensor or a number into a container.
class Assignment {
 public:
  Assignment(const TensorDict& td, IndexRef where)
      : selection_(router_, td.batch_size(), where), edit_("assign", router_, &selection_) {}

  void write_container(const TensorDict& td, const TensorDict& source) {
    if (td->kind() != source->kind()) {
      fail(ErrorKind::Type, "assign: cannot write ", Value(source).description(), " into part of ",
           Value(td).description());
    }
    const ShapeRef given = source.batch_size();
    const ShapeRef selected = selection_.batch();
    const bool broadcasts = given.size() <= selected.size() && broadcasts_to(given, selected);
    if (!broadcasts && !starts_with(given, selected) && !starts_with(selected, given)) {
      fail(ErrorKind::Runtime, "assign: the index selects a batch of size ", selected,
           ", but the value has batch size ", given);
    }
    given_rank_ = given.size();
    is_broadcast_ = broadcasts && !given.empty();
    write(td, source, Trail());
    edit_.commit();
  }

  void write_to_all(const TensorDict& td, const leaf::Operand& source) {
    if (!Value(td).is_nested())
      fail(ErrorKind::Type, "assign: cannot write numbers into non-tensor data");
    write_to_tensors(td, source, Trail());
    edit_.commit();
  }

 private:
  void write(const Value& target, const Value& source, const Trail& trail) {
    if (!target.is_nested() || !source.is_nested()) return edit_.write(trail, target, source);
    const TensorDict& parent = target.node();
    const Entries entries = source.node()->entries();
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      const Value& value = entries.value(i);
      const Value* found = parent->entries().find_matching(entries, i);
      write(found != nullptr ? *found : edit_.put(parent, here, blank_like(value)), value, here);
    }
  }

  /// A full-size entry with room for rows like `value`.
  Value blank_like(const Value& value) const {
    const ShapeRef shape = value.shape();
    const bool spans_selection = !is_broadcast_ && starts_with(shape, selection_.batch());
    const size_t rank =
        spans_selection ? selection_.batch().size() : std::min(given_rank_, shape.size());
    Shape full = concat(selection_.view().source, shape.slice(rank));
    if (value.is_tensor()) return leaf::new_zeros(router_, value.tensor(), full);
    if (value.is_non_tensor()) return non_tensor(Object(), {.batch = std::move(full)});
    return make_node({.batch = std::move(full), .tag = value.node()->header.tag});
  }

  void write_to_tensors(const TensorDict& td, const leaf::Operand& source, const Trail& trail) {
    const Entries entries = td->entries();
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      const Value& value = entries.value(i);
      if (value.is_node()) {
        write_to_tensors(value.node(), source, here);
      } else if (const auto* tensor = std::get_if<Tensor>(&source)) {
        edit_.writes().add(here, value.tensor(), *tensor);
      } else {
        edit_.writes().add_fill(here, value.tensor(), std::get<at::Scalar>(source));
      }
    }
  }

  leaf::Router router_;
  leaf::Selection selection_;
  Edit edit_;
  size_t given_rank_ = 0;
  bool is_broadcast_ = false;
};

}  // namespace

void assign(const TensorDict& td, IndexRef where, const Value& source) {
  Assignment assignment(td, where);
  if (source.is_tensor()) {
    assignment.write_to_all(td, source.tensor());
  } else {
    assignment.write_container(td, source.node());
  }
}

void assign(const TensorDict& td, IndexRef where, const at::Scalar& source) {
  Assignment(td, where).write_to_all(td, source);
}

}  // namespace tensorgrove
