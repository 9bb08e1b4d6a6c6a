#include <unistd.h>

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>

#include "io/bind.h"
#include "runtime/errors.h"
#include "runtime/functions.h"
#include "runtime/object_codec.h"
#include "runtime/paths.h"
#include "runtime/store.h"
#include "tensorgrove/core/read_only.h"
#include "tensorgrove/storage/journaled_file.h"
#include "tensorgrove/storage/object_codec.h"

// The compiled helpers of the HDF5, zarr and Redis containers.
namespace tensorgrove::python {
namespace {

namespace fs = std::filesystem;
using storage::File;
using storage::JournaledFile;

class Buffer {
 public:
  Buffer(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  std::span<char> bytes() const {
    return {static_cast<char*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

/// A file object for h5py. It runs no Python code, so Ctrl-C cannot fail a write that HDF5 makes.
struct Stream {
  Stream(const fs::path& path, bool writable)
      : file(File::open(path, writable ? File::Access::Write : File::Access::Read)) {}

  /// The file, for a call that may change it. A forked child must leave that to its parent.
  JournaledFile& changed() {
    if (getpid() != process) file.abandon();
    return file;
  }

  void flush() {
    try {
      if (!is_held) changed().commit();
    } catch (const std::exception&) {
      error = std::current_exception();
      file.abandon();
    }
  }

  void check() const {
    if (error) std::rethrow_exception(error);
    file.check();
  }

  JournaledFile file;
  pid_t process = getpid();
  int64_t position = 0;
  bool is_held = false;
  /// The error of a commit that HDF5 asked for. It is kept for `check`, since HDF5 must not see it.
  std::exception_ptr error;
};

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "JournaledFile")
      .def(nb::init<fs::path, bool>(), "path"_a, "writable"_a)
      .def_static(
          "has_journal",
          [](const fs::path& path) { return JournaledFile::has_journal(File::open(path)); },
          "path"_a)
      .def("fileno", [](const Stream& self) { return self.file.file().descriptor(); })
      .def("tell", [](const Stream& self) { return self.position; })
      .def(
          "seek",
          [](Stream& self, uint64_t offset, int whence) {
            // A damaged file can name any address.
            const auto bounded = static_cast<int64_t>(std::min(offset, uint64_t{1} << 62U));
            self.position = bounded + (whence == SEEK_END ? self.file.size() : 0);
          },
          "offset"_a, "whence"_a = SEEK_SET)
      .def(
          "readinto",
          [](const Stream& self, nb::handle target) {
            self.file.read(self.position, Buffer(target, PyBUF_WRITABLE).bytes());
          },
          "target"_a)
      .def(
          "write",
          [](Stream& self, nb::handle source) {
            const Buffer buffer(source, PyBUF_SIMPLE);
            self.changed().write(self.position, {buffer.bytes().data(), buffer.bytes().size()});
          },
          "source"_a)
      .def(
          "truncate", [](Stream& self, int64_t size) { self.file.resize(size); }, "size"_a)
      .def("flush", &Stream::flush, "Commits, unless `is_held`. An error is left to `check`.")
      .def_rw("is_held", &Stream::is_held)
      .def("check", &Stream::check, "Raises the error of a write or a commit that failed.")
      .def("abandon", [](Stream& self) { self.file.abandon(); })
      .def("roll_back", [](Stream& self) {
        self.error = nullptr;
        self.file.roll_back();
      });
}

/// Since Python 3.14 an expression may borrow a local variable's reference without counting it.
/// Whether that may be so for `object`, in the Python code that called.
bool may_be_borrowed([[maybe_unused]] nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  const nb::object locals = nb::steal(PyEval_GetFrameLocals());
  if (!locals.is_valid()) throw nb::python_error();
  for (const nb::handle value : locals.attr("values")()) {
    if (value.is(object)) return true;
  }
#endif
  return false;
}

/// Whether the tensor `self` is a temporary. In `self[index] += 1` the assigned value is a view of
/// `self`, and torch holds `view_references` more references for that view.
bool is_temporary_tensor(nb::handle self, const nb::args& args, int view_references) {
  const Tensor& tensor = as_tensor(self);
  // On a free-threaded Python, `is_temporary` is never true of a tensor.
  if (tensor.use_count() == 1) return Py_REFCNT(self.ptr()) == 1 && !may_be_borrowed(self);
  if (tensor.use_count() == 2 && args.size() == 2 && is_tensor(args[1])) {
    const Tensor& value = as_tensor(args[1]);
    return value.is_view() && value._base().is_same(tensor) &&
           Py_REFCNT(self.ptr()) == 1 + view_references && !may_be_borrowed(self);
  }
  return false;
}

/// What a compiled method does with a copy of a store's rows, and its original entry point.
struct Guard {
  bool writes;
  bool gives_view;
  /// The position of its parameter `out`, if it has one.
  std::optional<size_t> out;
  vectorcallfunc call = nullptr;
};

auto& guards = *new std::unordered_map<PyObject*, Guard>;

bool is_out(PyObject* keyword) { return PyUnicode_CompareWithASCIIString(keyword, "out") == 0; }

PyObject* checked_call(PyObject* method, PyObject* const* args, size_t count, PyObject* keywords) {
  return guarded<PyObject*>(nullptr, [=] {
    const Guard guard = guards.at(method);
    const size_t by_position = argument_count(count);
    if (by_position == 0) return guard.call(method, args, count, keywords);
    const std::span given(args, by_position + (keywords != nullptr ? nb::len(keywords) : 0));
    if (guard.writes) check_not_lost(given[0]);
    for (size_t at = 0; guard.out && at < given.size(); ++at) {
      if (at < by_position ? at == guard.out : is_out(PyTuple_GET_ITEM(keywords, at - by_position)))
        check_out_not_lost(given[at]);
    }
    // Asked first: without the GIL, a weak reference that the call takes hides a temporary.
    const bool guards_view = guard.gives_view && is_temporary_copy(given[0]);
    PyObject* result = guard.call(method, args, count, keywords);
    // The default of `get` is the caller's own.
    if (!guards_view || result == nullptr || std::ranges::count(given, result) > 0) return result;
    return guard_view(given[0], nb::steal(result), false).release().ptr();
  });
}

void guard_method(nb::handle method, Guard guard) {
  if (std::string_view(type_of(method)) != "nanobind.nb_method")
    fail(ErrorKind::Type, "expected a compiled method");
  vectorcallfunc& entry = entry_point_of(method);
  if (entry == checked_call) return;
  guard.call = entry;
  guards.emplace(method.inc_ref().ptr(), guard);
  entry = checked_call;
}

void bind_copies(nb::module_& module) {
  module.def(
      "guard_method",
      [](nb::handle method, bool writes, bool gives_view, std::optional<size_t> out) {
        guard_method(method, {.writes = writes, .gives_view = gives_view, .out = out});
      },
      "method"_a, nb::kw_only(), "writes"_a = false, "gives_view"_a = false,
      "out"_a.none() = nb::none(),
      "Makes a compiled method refuse the writes that would be lost with a copy of a store's "
      "rows.");
  module.def("make_read_only", &make_read_only, "leaf"_a, "store"_a);
  module.def(
      "is_read_only", [](const Tensor& tensor) { return store_of(tensor) != nullptr; }, "tensor"_a);
  module.def("check_not_read_only", &check_not_read_only, "tensor"_a);
  module.def(
      "if_temporary",
      [](nb::handle then, nb::handle otherwise, int view_references) {
        return Any{nb::cpp_function(
            [then = nb::borrow(then), otherwise = nb::borrow(otherwise), view_references](
                nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
              return (is_temporary_tensor(self, args, view_references) ? then : otherwise)(
                  self, *args, **kwargs);
            },
            nb::is_method())};
      },
      "then"_a, "otherwise"_a, "view_references"_a,
      "A method of tensors that calls `then` if nothing else refers to the tensor.");
}

}  // namespace

void bind_stores(nb::module_& module) {
  bind_stream(module);
  bind_copies(module);
  module.def("survives_json", &survives_json, "value"_a.none());
  module.def(
      "to_json_with_tuples",
      [](nb::handle value) {
        const std::optional<storage::Json> json = storage::codec().to_json(as_object(value));
        return Any{json ? nb::object(nb::make_tuple(json->dump(), tuples_in(*json).dump()))
                        : nb::none()};
      },
      "value"_a.none(), "The JSON of a value and that of the positions of its tuples, or None.");
  module.def(
      "from_json_with_tuples",
      [](const std::string& text, const std::string& tuples) {
        using storage::Json;
        return storage::codec().from_json(with_tuples(Json::parse(text), Json::parse(tuples)));
      },
      "text"_a, "tuples"_a);
}

}  // namespace tensorgrove::python
