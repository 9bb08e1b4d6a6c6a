#include "runtime/convert.h"

#include <array>

#include "runtime/numpy_api.h"

namespace tensorgrove::python {
namespace {

/// A cache of pairs of a str and its key. `by_text` is indexed by the address of the str, and
/// `by_key` by that of the key. A slot keeps both alive, so that neither address can be reused. The
/// size is fixed, however many keys a program makes.
class KeyCache {
 public:
  struct Slot {
    PyObject* text = nullptr;
    std::optional<Key> key;

    const Key& fill(nb::object new_text, Key new_key) {
      const nb::object old = nb::steal(std::exchange(text, new_text.release().ptr()));
      return key.emplace(std::move(new_key));
    }
  };

  Slot& slot(const void* address) {
    return slots_[mixed(reinterpret_cast<uintptr_t>(address)) >> (64 - kBits)];
  }

 private:
  static constexpr unsigned kBits = 11;
  std::array<Slot, size_t{1} << kBits> slots_;
};

KeyCache& by_text = *new KeyCache;
KeyCache& by_key = *new KeyCache;

void append_parts(Path& path, nb::handle object, nb::handle whole, size_t depth) {
  if (PyUnicode_Check(object.ptr())) return path.push_back(as_key(object));
  if (!PyTuple_Check(object.ptr()) || PyTuple_GET_SIZE(object.ptr()) == 0 || depth > kMaxDepth) {
    fail(ErrorKind::Key, "a key must be a string or a non-empty tuple of keys, got ",
         depth > kMaxDepth ? "a tuple nested too deep" : nb::repr(whole).c_str());
  }
  for (const nb::handle part : nb::borrow<nb::tuple>(object))
    append_parts(path, part, whole, depth + 1);
}

Tensor index_tensor(nb::handle object) {
  if (PyList_Check(object.ptr()) && nb::len(object) > 0 && is_tensor(object[0]))
    return as_tensor(torch_module().attr("stack")(object));
  const nb::object array = as_ndarray(object);
  if (!is_numeric_array(array))
    fail(ErrorKind::Index, "an index cannot hold a ", type_of(object),
         " of anything but numbers. A nested key is a tuple, as in td[\"next\", \"reward\"], and "
         "select() takes several keys.");
  const Tensor tensor = array_to_tensor(array);
  return tensor.numel() == 0 && !is_array(object) ? tensor.to(at::kLong) : tensor;
}

Slice as_slice(nb::handle object) {
  const auto* slice = reinterpret_cast<PySliceObject*>(object.ptr());
  const auto bound = [](PyObject* at) {
    return at == Py_None ? std::nullopt : std::optional(as_size(at));
  };
  return {.start = bound(slice->start),
          .stop = bound(slice->stop),
          .step = bound(slice->step).value_or(1).guard_int(__FILE__, __LINE__)};
}

IndexItem as_index_item(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyLong_CheckExact(raw)) return as_size(object);
  if (PySlice_Check(raw)) return as_slice(object);
  if (is_tensor(object)) return as_tensor(object);
  if (raw == Py_None) return NewAxis();
  if (raw == Py_Ellipsis) return Ellipsis();
  const bool is_sequence = PyList_Check(raw) || PyTuple_Check(raw) || PyRange_Check(raw);
  if (is_sequence || PyBool_Check(raw) || is_array(object) || is_numpy_number(object))
    return index_tensor(object);
  if (PyIndex_Check(raw) != 0 || is_symbolic_int(object)) return as_size(object);
  if (PyUnicode_Check(raw))
    fail(ErrorKind::Type,
         "keys and positions cannot be mixed in one index; write td[key][position]");
  fail(ErrorKind::Index, "an index holds integers, slices, None, ..., lists and tensors, got ",
       type_of(object));
}

}  // namespace

std::string_view as_view(nb::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<size_t>(size)};
}

std::string as_string(nb::handle text) {
  if (!PyUnicode_Check(text.ptr())) fail(ErrorKind::Type, "expected a str, got ", type_of(text));
  return std::string(as_view(text));
}

nb::object to_python(const std::string& text) {
  return own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

const Key& as_key(nb::handle text) {
  KeyCache::Slot& slot = by_text.slot(text.ptr());
  if (slot.text == text.ptr() && slot.key) return *slot.key;
  Key key(as_string(text));
  // A str subclass is not cached: evicting it could run its `__del__` during a later conversion.
  if (!PyUnicode_CheckExact(text.ptr())) return slot.fill({}, std::move(key));
  // Keys convert back to the caller's own str, which dict lookups then match by address.
  if (KeyCache::Slot& back = by_key.slot(key.id()); back.key != key)
    back.fill(nb::borrow(text), key);
  return slot.fill(nb::borrow(text), std::move(key));
}

nb::object to_python(const Key& key) {
  KeyCache::Slot& slot = by_key.slot(key.id());
  if (slot.key != key) slot.fill(to_python(key.text()), key);
  return nb::borrow(slot.text);
}

bool is_path(nb::handle object) {
  PyObject* first = object.ptr();
  while (PyTuple_Check(first) && PyTuple_GET_SIZE(first) > 0) first = PyTuple_GET_ITEM(first, 0);
  return PyUnicode_Check(first);
}

Path as_path(nb::handle object) {
  Path path;
  append_parts(path, object, object, 0);
  return path;
}

nb::object to_python(const Path& path) {
  if (path.size() == 1) return to_python(path.front());
  nb::object tuple = own(PyTuple_New(std::ssize(path)));
  for (Py_ssize_t i = 0; i < std::ssize(path); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, to_python(path[i]).release().ptr());
  return tuple;
}

nb::object to_python(const Trail& trail) {
  if (trail.depth() == 1) return to_python(trail.key());
  nb::object tuple = own(PyTuple_New(static_cast<Py_ssize_t>(trail.depth())));
  for (const Trail* at = &trail; at->depth() > 0; at = &at->parent())
    PyTuple_SET_ITEM(tuple.ptr(), at->depth() - 1, to_python(at->key()).release().ptr());
  return tuple;
}

std::vector<Path> as_paths(nb::handle object) {
  if (is_path(object)) return {as_path(object)};
  std::vector<Path> paths;
  for (const nb::handle key : object) paths.push_back(as_path(key));
  return paths;
}

Shape as_shape(nb::handle object) {
  PyObject* raw = object.ptr();
  const bool is_sequence = PyTuple_Check(raw) || PyList_Check(raw);
  if (!is_sequence) {
    const bool has_items = is_tensor(object) || is_array(object)
                               ? nb::cast<int>(object.attr("ndim")) > 0
                               : PySequence_Check(raw) != 0;
    if (!has_items && (PyIndex_Check(raw) != 0 || is_symbolic_int(object)))
      return {as_size(object)};
    if (!has_items || PyUnicode_Check(raw))
      fail(ErrorKind::Value, "a shape must be an integer or a sequence of integers, got ",
           type_of(object));
  }
  Shape shape;
  for (const nb::handle size :
       PyTuple_Check(raw) ? nb::borrow<nb::tuple>(object) : nb::tuple(object))
    shape.push_back(as_size(size));
  return shape;
}

c10::DimVector as_sizes(nb::handle object) { return pinned(as_shape(object)); }

Shape shape_from_args(const nb::args& args) {
  return as_shape(args.size() == 1 ? args[0] : nb::handle(args));
}

Name as_name(nb::handle name) { return name.is_none() ? Name() : as_string(name); }

std::vector<Name> as_names(nb::handle names) {
  if (PyUnicode_Check(names.ptr()))
    fail(ErrorKind::Value, "names must be a list, got the string ", nb::repr(names).c_str());
  std::vector<Name> list;
  for (const nb::handle name : names) list.push_back(as_name(name));
  return list;
}

std::vector<Name> as_names(nb::handle names, size_t rank) {
  return names.is_none() ? std::vector<Name>(rank) : as_names(names);
}

nb::object to_python(const std::vector<Name>& names) {
  nb::list list;
  for (const Name& name : names) list.append(name ? to_python(*name) : nb::none());
  return list;
}

Index as_index(nb::handle object) {
  Index index;
  if (!PyTuple_Check(object.ptr())) {
    index.push_back(as_index_item(object));
    return index;
  }
  for (const nb::handle item : nb::borrow<nb::tuple>(object)) index.push_back(as_index_item(item));
  return index;
}

std::optional<at::Scalar> as_number(nb::handle object) {
  const nb::object number = is_numpy_number(object) ? object.attr("item")() : nb::borrow(object);
  PyObject* raw = number.ptr();
  if (PyBool_Check(raw)) return at::Scalar(raw == Py_True);
  if (PyFloat_Check(raw)) return at::Scalar(PyFloat_AS_DOUBLE(raw));
  if (PyComplex_Check(raw))
    return at::Scalar(
        c10::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)));
  if (!PyLong_Check(raw)) return std::nullopt;
  const int64_t value = PyLong_AsLongLong(raw);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return at::Scalar(value);
}

}  // namespace tensorgrove::python
