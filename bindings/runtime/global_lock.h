#pragma once

#include <nanobind/nanobind.h>

/// What stands in for the GIL on a free-threaded Python.
///
/// Every entry to the extension takes one lock, a critical section of CPython's. Like the GIL, it
/// is given up whenever its holder blocks or detaches, so it cannot deadlock, and code that is safe
/// under the one is safe under the other. Threads that are outside the extension never wait for it.
namespace tensorgrove::python {

#ifdef Py_GIL_DISABLED

class GlobalLock {
 public:
  GlobalLock() noexcept;
  GlobalLock(const GlobalLock&) = delete;
  GlobalLock& operator=(const GlobalLock&) = delete;
  ~GlobalLock() { PyCriticalSection_End(&section_); }

 private:
  PyCriticalSection section_;
};

/// Makes all that nanobind has bound in `module` take the lock, from before it converts arguments.
void install_global_lock(nanobind::handle module);

#else

struct [[maybe_unused]] GlobalLock {};

inline void install_global_lock(nanobind::handle /*module*/) {}

#endif

}  // namespace tensorgrove::python
