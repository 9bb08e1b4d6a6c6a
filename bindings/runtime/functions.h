#pragma once

#include <c10/util/FunctionRef.h>
#include <nanobind/nanobind.h>

/// What nanobind's functions lack beside Python's: clear errors for wrong arguments, a signature
/// that `inspect` can read, and a docstring that can be set. `_base/_calls.py` has the Python side.
namespace tensorgrove::python {

/// `PyVectorcall_NARGS` for an entry point of nanobind's, which sets one more flag for a
/// constructor.
inline size_t argument_count(size_t flags) {
  return PyVectorcall_NARGS(flags) & ~(PY_VECTORCALL_ARGUMENTS_OFFSET >> 1U);
}

/// The slot that CPython calls `function` through. Its type must have one.
inline vectorcallfunc& entry_point_of(nanobind::handle function) {
  return *reinterpret_cast<vectorcallfunc*>(reinterpret_cast<std::byte*>(function.ptr()) +
                                            Py_TYPE(function.ptr())->tp_vectorcall_offset);
}

/// Visits each function, method and property accessor of `module`, with its entry point.
void for_each_function(nanobind::handle module,
                       c10::function_ref<void(nanobind::handle, vectorcallfunc&)> visit);

/// Call this once all functions are bound.
void complete_functions(nanobind::module_& module);

/// Raises a TypeError for a keyword that is not one of `known`, which `**kwargs` let through.
[[noreturn]] void fail_keyword(const char* op, nanobind::handle keyword, nanobind::handle known);

}  // namespace tensorgrove::python
