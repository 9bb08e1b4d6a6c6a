#pragma once

#include <filesystem>

#include "runtime/casters.h"

namespace tensorgrove::python {

template <>
struct Conversion<std::filesystem::path> {
  static constexpr auto name = io_name("str | os.PathLike[str]", "str");
  static std::filesystem::path load(nb::handle object) {
    PyObject* encoded = nullptr;
    if (PyUnicode_FSConverter(object.ptr(), static_cast<void*>(&encoded)) == 0)
      throw nb::python_error();
    return nb::steal<nb::bytes>(encoded).c_str();
  }
  static nb::object dump(const std::filesystem::path& path) {
    return own(PyUnicode_DecodeFSDefault(path.c_str()));
  }
};

}  // namespace tensorgrove::python
