#pragma once

namespace tensorgrove {

/// Tells the library that the calling thread is about to shut the host down.
///
/// Python before 3.14 then ends each other thread with `pthread_exit` when it next asks for the
/// GIL. That would run our destructors without the GIL, and abort at a `catch (...)` or a
/// `noexcept`. From this call on such a thread sleeps until the process ends, as in Python 3.14.
void park_exiting_threads(bool (*is_shutting_down)());

}  // namespace tensorgrove
