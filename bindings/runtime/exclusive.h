#pragma once

#include <nanobind/nanobind.h>

/// What stands in for the GIL on a free-threaded Python.
///
/// Every entry to the extension takes one lock, a critical section of CPython's. Like the GIL, it
/// is given up whenever its holder blocks or detaches, so it cannot deadlock, and code that is safe
/// under the one is safe under the other. Threads that are outside the extension never wait for it.
namespace tensorgrove::python {

#ifdef Py_GIL_DISABLED

class Exclusive {
 public:
  Exclusive() noexcept;
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { PyCriticalSection_End(&section_); }

 private:
  PyCriticalSection section_;
};

/// Makes all that nanobind has bound in `module` take the lock, from before it converts arguments.
void make_exclusive(nanobind::handle module);

#else

struct [[maybe_unused]] Exclusive {};

inline void make_exclusive(nanobind::handle /*module*/) {}

#endif

}  // namespace tensorgrove::python
