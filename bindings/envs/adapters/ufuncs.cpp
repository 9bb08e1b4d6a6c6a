#include "envs/adapters/ufuncs.h"

// Only the layout of a ufunc is needed, and none of NumPy's functions.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NO_IMPORT_UFUNC
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>

#include <array>

#include "runtime/numpy_api.h"
#include "tensorgrove/core/error.h"

namespace tensorgrove::python {

std::function<double(double)> float64_function(nb::handle ufunc) {
  if (!ufunc.type().is(numpy_module().attr("ufunc")))
    fail(ErrorKind::Type, "expected a ufunc, got ", type_of(ufunc));
  const auto* table = reinterpret_cast<const PyUFuncObject*>(ufunc.ptr());
  for (ptrdiff_t at = 0; table->nargs == 2 && at < table->ntypes; ++at) {
    const PyUFuncGenericFunction loop = table->functions[at];
    if (table->types[2 * at] != NPY_DOUBLE || table->types[(2 * at) + 1] != NPY_DOUBLE ||
        loop == nullptr)
      continue;
    return [loop, extra = table->data != nullptr ? table->data[at] : nullptr](double x) {
      // Far apart, since a loop leaves its SIMD code for arrays that may overlap.
      std::array<double, 17> memory{x};
      std::array arrays{reinterpret_cast<char*>(&memory.front()),
                        reinterpret_cast<char*>(&memory.back())};
      const npy_intp count = 1;
      const std::array<npy_intp, 2> strides{sizeof(double), sizeof(double)};
      loop(arrays.data(), &count, strides.data(), extra);
      return memory.back();
    };
  }
  fail(ErrorKind::Runtime, "this version of NumPy has no float64 loop for ", table->name);
}

}  // namespace tensorgrove::python
