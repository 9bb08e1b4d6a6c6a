#include "runtime/row_list.h"

#include "runtime/container.h"
#include "runtime/errors.h"
#include "runtime/host.h"
#include "runtime/store.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove::python {
namespace {

/// A shorter list is quicker to make anew.
constexpr Py_ssize_t kFewestRecycled = 128;

/// The list that was last subscripted as soon as it was made, and the row.
struct Temporary {
  const PyObject* list = nullptr;
  Py_ssize_t row = -1;
} temporary;

objobjargproc set_by_methods = nullptr;

nb::handle stack_attribute() {
  static const nb::handle name = interned("_stack");
  return name;
}

void note_temporary(PyObject* list, PyObject* key) {
  if (PyIndex_Check(key) == 0 || PyList_GET_SIZE(list) < kFewestRecycled) return;
  static const nb::handle is_untouched = interned("_was_only_subscripted");
  const nb::object answer = nb::steal(PyObject_CallMethodNoArgs(list, is_untouched.ptr()));
  if (!answer.is(Py_True)) return PyErr_Clear();
  const Py_ssize_t row = PyNumber_AsSsize_t(key, nullptr);
  if (row == -1 && PyErr_Occurred() != nullptr) return PyErr_Clear();
  const GlobalLock lock;
  temporary = {.list = list, .row = row < 0 ? row + PyList_GET_SIZE(list) : row};
}

PyObject* get_item(PyObject* list, PyObject* key) {
  const bool is_alone = is_temporary(list);
  PyObject* item = PyList_Type.tp_as_mapping->mp_subscript(list, key);
  if (is_alone && item != nullptr) note_temporary(list, key);
  return item;
}

int set_item(PyObject* list, PyObject* key, PyObject* value) {
  const bool is_alone = is_temporary(list);
  const int status = set_by_methods(list, key, value);
  if (is_alone && status == 0) note_temporary(list, key);
  return status;
}

void swap_items(nb::handle one, nb::handle other) {
  auto* a = reinterpret_cast<PyListObject*>(one.ptr());
  auto* b = reinterpret_cast<PyListObject*>(other.ptr());
  std::swap(a->ob_item, b->ob_item);
  std::swap(a->allocated, b->allocated);
  std::swap(a->ob_base.ob_size, b->ob_base.ob_size);
}

void leave_items(PyObject* list) {
  const GlobalLock lock;
  if (temporary.list != list) return;
  const Py_ssize_t taken = std::exchange(temporary, {}).row;
  // In a cycle that is being collected, other finalisers may still read the list.
  if (Py_REFCNT(list) != 1 || PyList_GET_SIZE(list) < kFewestRecycled) return;
  const nb::error_scope pending_error;
  const nb::object stack = nb::getattr(list, stack_attribute(), nb::none());
  SpareRows* spare = is_container(stack) ? as_wrapper(stack).spare_rows : nullptr;
  if (spare == nullptr || spare->newest != list || spare->items.is_valid()) return;
  nb::object items = nb::steal(PyList_New(0));
  if (!items.is_valid()) return;
  swap_items(items, list);
  spare->items = std::move(items);
  spare->taken = taken;
}

/// A snapshot of the rows of a lazy stack or of non-tensor data.
class Rows {
 public:
  explicit Rows(const TensorDict& stack) : stack_(stack) {
    if (stack->is_lazy()) {
      members_ = stack->members();
    } else {
      array_ = as_non_tensor(stack).array();
    }
  }

  Py_ssize_t size() const {
    return array_ ? array_->layout().sizes[0] : std::ssize(members_->list);
  }
  uint64_t version() const { return array_ ? array_->version() : 0; }

  /// Adds the rows that `items` lacks at its end.
  void complete(nb::list& items) const {
    if (items.empty() && is_flat()) {
      items = nb::borrow<nb::list>(to_lists(*array_));
      return;
    }
    for (auto row = static_cast<Py_ssize_t>(items.size()); row < size(); ++row)
      items.append(at(row));
  }

  /// Brings `spare.items` up to date, but for rows that were appended. False if it cannot.
  bool update(const SpareRows& spare) const {
    const auto items = nb::borrow<nb::list>(spare.items);
    const auto count = static_cast<Py_ssize_t>(items.size());
    if (spare.generation != stack_->generation() || count > size() || spare.taken < 0 ||
        spare.taken >= count)
      return false;
    if (!array_) return at(spare.taken).is(items[spare.taken]);
    const std::optional<c10::IntArrayRef> noted = array_->written_since(spare.version);
    const Layout& layout = array_->layout();
    if (!noted || (!noted->empty() && (!layout.is_contiguous() || layout.numel() == 0)))
      return false;
    for (const int64_t cell : noted->vec()) {
      const int64_t row = cell < layout.offset ? count : (cell - layout.offset) / layout.numel(1);
      if (row < count) items[row] = at(row);
    }
    // A row that is itself a list now belongs to whoever took it.
    if (!is_flat()) items[spare.taken] = at(spare.taken);
    return !is_flat() || at(spare.taken).is(items[spare.taken]);
  }

 private:
  bool is_flat() const { return array_ && array_->layout().sizes.size() == 1; }

  nb::object at(Py_ssize_t row) const {
    if (!array_) return to_python(members_->list[row]);
    if (!is_flat()) return row_list(index(stack_, IndexItem(SymInt(row))));
    const Layout& layout = array_->layout();
    return to_python(array_->read(layout.offset + (row * layout.strides[0])).front());
  }

  const TensorDict& stack_;
  std::shared_ptr<const Members> members_;
  std::optional<ObjectArray> array_;
};

}  // namespace

nb::object row_list(const TensorDict& stack) {
  static const nb::handle of_values = registered_class("LinkedList");
  static const nb::handle of_members = registered_class("RowList");
  if (stack.dim() == 0 || stack.dim() > kMaxDepth)
    fail(ErrorKind::Value, "a list of rows needs 1 to ", kMaxDepth, " batch dimensions");
  const nb::object self = to_python(stack);
  const Rows rows(stack);
  SpareRows now{.generation = stack->generation(), .version = rows.version()};
  SpareRows*& kept = as_wrapper(self).spare_rows;
  const SpareRows spare = kept != nullptr ? std::exchange(*kept, {}) : SpareRows();
  nb::list items =
      spare.items.is_valid() && rows.update(spare) ? nb::borrow<nb::list>(spare.items) : nb::list();
  rows.complete(items);
  const bool is_long = rows.size() >= kFewestRecycled;
  if (stack->is_lazy() && !is_long) return items;

  auto* type = reinterpret_cast<PyTypeObject*>((stack->is_lazy() ? of_members : of_values).ptr());
  nb::object list = own(type->tp_alloc(type, 0));
  swap_items(list, items);
  nb::setattr(list, stack_attribute(), self);
  if (!is_long) return list;
  list.attr("_note_site")();
  if (kept == nullptr) kept = new SpareRows;
  now.newest = list.ptr();
  std::swap(*kept, now);
  return list;
}

void recycle_rows_of(const nb::type_object& cls) {
  auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
  if (PyType_IsSubtype(type, &PyList_Type) == 0 || (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0)
    fail(ErrorKind::Type, "expected a subclass of list");
  // Only the slots change, so Dynamo still finds the methods of a list.
  if (set_by_methods == nullptr) set_by_methods = type->tp_as_mapping->mp_ass_subscript;
  type->tp_as_mapping->mp_subscript = get_item;
  type->tp_as_mapping->mp_ass_subscript = set_item;
  type->tp_finalize = leave_items;
  PyType_Modified(type);
}

}  // namespace tensorgrove::python
