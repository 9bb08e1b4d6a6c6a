#include <unistd.h>

#include "io/bind.h"
#include "runtime/paths.h"
#include "runtime/temporary.h"
#include "tensorgrove/core/read_only.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/storage/journaled_file.h"

// What the containers in HDF5, zarr and Redis need of compiled code.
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
  /// That of a commit which HDF5 asked for, and must not hear of.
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

/// Whether nothing but the current expression refers to the tensor `self`. In `self[index] += 1`
/// the value that is assigned does too, as a view, for which torch holds `view_references`.
bool is_alone(nb::handle self, const nb::args& args, [[maybe_unused]] int view_references) {
  const Tensor& tensor = as_tensor(self);
  if (tensor.use_count() == 1) return is_temporary(self);
#if PY_VERSION_HEX < 0x030E0000
  if (tensor.use_count() == 2 && args.size() == 2 && is_tensor(args[1])) {
    const Tensor& value = as_tensor(args[1]);
    return value.is_view() && value._base().is_same(tensor) &&
           Py_REFCNT(self.ptr()) == 1 + view_references;
  }
#else
  std::ignore = args;  // a variable's reference is not counted apart from the expression's
#endif
  return false;
}

void bind_copies(nb::module_& module) {
  module.def(
      "read_only",
      [](const TensorDict& td, const std::string& store, nb::handle wrap) {
        return read_only(td, store,
                         [=](const Tensor& leaf) { return as_tensor(wrap(to_python(leaf))); });
      },
      "td"_a, "store"_a, "wrap"_a);
  module.def(
      "is_read_only", [](const Tensor& tensor) { return store_of(tensor) != nullptr; }, "tensor"_a);
  module.def("check_not_read_only", &check_not_read_only, "tensor"_a);
  module.def(
      "if_temporary",
      [](nb::handle then, nb::handle otherwise, int view_references) {
        return Any{nb::cpp_function(
            [then = nb::borrow(then), otherwise = nb::borrow(otherwise), view_references](
                nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
              return (is_alone(self, args, view_references) ? then : otherwise)(self, *args,
                                                                                **kwargs);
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
  module.def(
      "check_holds",
      [](const std::string& op, const Path& key, at::ScalarType dtype, const Tensor& values) {
        try {
          leaf::check_holds(leaf::Router(), dtype, values);
        } catch (const c10::Error& error) {
          fail(ErrorKind::Runtime, op, ": at entry ", key, ", ", error.what_without_backtrace());
        }
      },
      "op"_a, "key"_a, "dtype"_a, "values"_a, "Raises unless `dtype` holds the values.");
}

}  // namespace tensorgrove::python
