#include "runtime/store.h"

#include "runtime/casters.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove::python {
namespace {

Header header_of(nb::handle object, Object tag) {
  Header header = as_container(object.attr("_header")())->header;
  header.tag = std::move(tag);
  return header;
}

/// A store node that calls the private methods of a `StoredTensorDict`. A node that a container
/// holds has its own lock and an ordinary wrapper. Any other node lasts for one call, and converts
/// back to the `StoredTensorDict` itself.
class PythonStore final : public Store {
 public:
  PythonStore(nb::handle object, Header header, bool is_held)
      : Store(std::move(header)), object_(as_object(object)), is_held_(is_held) {}

  nb::object object() const { return to_python(object_); }
  bool is_held() const override { return is_held_; }

  TensorDict held(Object tag) const override {
    return TensorDict(make_ref<PythonStore>(object(), header_of(object(), std::move(tag)), true));
  }

  TensorDict outline() const override { return as_container(object().attr("_outline")()); }

  TensorDict read(c10::ArrayRef<Path> keys, Copy copy) const override {
    const nb::object made = object().attr("_read")(keys.vec());
    if (copy == Copy::ReadOnly) object().attr("_make_read_only")(made);
    return header.tag ? linked_as(as_container(made), header.tag) : as_container(made);
  }

  Value get(const Path& path, std::optional<IndexRef> where) const override {
    const nb::object found =
        where ? object().attr("_entry_at")(path, to_python(*where)) : object().attr("_entry")(path);
    if (found.is_none()) return {};
    Value value = as_value(found);
    if (!is_held_) return value;
    if (value.is_nested() && value.node()->is_store()) {
      TensorDict nested = holdable(value.node());
      nested->set_locked(locked());
      return nested;
    }
    object().attr("_make_read_only")(found);
    return value;
  }

  TensorDict part(IndexRef where) const override {
    const nb::object made = object().attr("_at")(to_python(where));
    return similar_node(made, header_of(made, header.tag));
  }

  std::vector<TensorDict> views(Cut cut) const override {
    const nb::object rows = object().attr("_all_rows")();
    std::vector<TensorDict> pieces = cut(as_container(rows.attr("coordinates")));
    for (TensorDict& piece : pieces) {
      Header own{piece.batch_size(), piece->header.names, header.device, header.tag};
      piece = similar_node(object().attr("_view")(rows, piece), std::move(own));
    }
    return pieces;
  }

  void on_lock(bool locked) const override {
    if (!is_held_) object().attr("_set_locked")(locked);
  }

  void commit(c10::ArrayRef<StoreChange> changes) const override {
    nb::list list;
    for (const StoreChange& change : changes)
      list.append(of(change.store).to_python_change(change));
    object().attr("_commit")(list);
    for (const StoreChange& change : changes)
      change.store->header = header_of(of(change.store).object(), change.store->header.tag);
  }

  void visit(Visitor visitor) const override {
    Store::visit(visitor);
    object_.visit(visitor);
  }

  static const PythonStore& of(const TensorDict& td) {
    return static_cast<const PythonStore&>(*td);
  }

 private:
  TensorDict similar_node(nb::handle object, Header own) const {
    TensorDict made(make_ref<PythonStore>(object, std::move(own), is_held_));
    if (!is_held_) made->set_locked(locked());
    return made;
  }

  /// `change` as a Python object, which refers to `change` and must not outlive it.
  nb::object to_python_change(const StoreChange& change) const {
    const auto apply = [this, &change](const TensorDict& draft) {
      if (locked() && change.entry.empty()) lock_(draft);
      change.apply(header.tag && change.entry.empty() ? linked_as(draft, header.tag) : draft);
    };
    return object().attr("_change")(
        static_cast<int>(change.kind), change.keys,
        change.where ? to_python(IndexRef(*change.where)) : nb::ellipsis(), change.entry,
        nb::cpp_function(apply));
  }

  Object object_;
  bool is_held_;
};

bool is_copy_of_rows(nb::handle object) {
  static const nb::handle mark = interned("_store_origin");
  PyObject* attributes = is_container(object) ? as_wrapper(object).dict : nullptr;
  return attributes != nullptr && PyDict_GetItem(attributes, mark.ptr()) != nullptr;
}

nb::object python_side(const char* name) {
  return nb::module_::import_("tensorgrove._stores._copies").attr(name);
}

}  // namespace

TensorDict store_node(nb::handle object) {
  const TensorDict known = as_container(object.attr("_header")());
  TensorDict td(make_ref<PythonStore>(object, known->header, false));
  td->set_locked(known->locked());
  return td;
}

nb::object store_object(const TensorDict& td) { return PythonStore::of(td).object(); }

bool is_temporary_copy(nb::handle object) {
  return is_copy_of_rows(object) && is_temporary(object);
}

void check_not_lost(nb::handle target) {
  if (is_temporary_copy(target)) python_side("check_write")(target);
}

void check_out_not_lost(nb::handle out) {
  if (is_copy_of_rows(out)) python_side("check_out")(out);
}

nb::object guard_view(nb::handle source, nb::handle view, bool is_subscript) {
  return python_side("view_of")(source, view, is_subscript);
}

}  // namespace tensorgrove::python
