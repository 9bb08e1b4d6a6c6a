#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Returns `call()`. If that raises, `explain(error)` may first add notes to the exception, with
/// the functions of `nn/_failures.py`, which it gets as a module.
template <class Call, class Explain>
nb::object explaining_failure(Call call, Explain explain) {
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_Exception))
      explain(nb::module_::import_("tensorgrove.nn._failures"), error.value());
    throw;
  }
}

/// `function(*inputs)`, for a module with these keys. An error gets a note that names them.
/// `callee`, if given, is called in its place.
inline nb::object call_module(nb::handle function, nb::handle in_keys, nb::handle out_keys,
                              c10::ArrayRef<nb::object> inputs, nb::handle callee = {}) {
  return explaining_failure([&] { return call_with(callee ? callee : function, inputs); },
                            [&](nb::handle failures, nb::handle error) {
                              nb::list given;
                              for (const nb::object& input : inputs) given.append(input);
                              failures.attr("explain_module")(error, function, in_keys, out_keys,
                                                              given);
                            });
}

}  // namespace tensorgrove::python
