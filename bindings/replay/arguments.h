#pragma once

#include <ATen/core/Generator.h>

#include "replay/bind.h"
#include "tensorgrove/ops/walk.h"

// Declared as in torch/csrc/Generator.h, since torch's Python headers are slow to compile.
// NOLINTNEXTLINE(readability-identifier-naming)
C10_IMPORT at::Generator THPGenerator_Unwrap(PyObject* state);

namespace tensorgrove::python {

template <>
struct Conversion<at::Generator> {
  static constexpr auto name = const_name("torch.Generator");
  static at::Generator load(nb::handle object) {
    if (!nb::isinstance(object, torch_module().attr("Generator")))
      fail(ErrorKind::Type, "expected a torch.Generator, got ", type_of(object));
    return THPGenerator_Unwrap(object.ptr());
  }
};

inline nb::dict as_dict(c10::ArrayRef<Item> items) {
  nb::dict dict;
  for (const auto& [path, value] : items) dict[to_python(path)] = to_python(value);
  return dict;
}

}  // namespace tensorgrove::python
