#pragma once

#include <nanobind/nanobind.h>

/// The replacement for the GIL on a free-threaded Python.
///
/// Every call into the extension takes one lock, a CPython critical section. Like the GIL, it is
/// released whenever its thread blocks or detaches, so it cannot deadlock, and code that is safe
/// under the GIL is safe under it. Threads outside the extension never wait for it.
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

/// Makes every function and destructor in `module` take the lock, before arguments are converted.
void install_global_lock(nanobind::handle module);

#else

struct [[maybe_unused]] GlobalLock {};

inline void install_global_lock(nanobind::handle /*module*/) {}

#endif

}  // namespace tensorgrove::python
