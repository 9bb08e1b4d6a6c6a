#include "tensorgrove/core/thread_exit.h"

#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <thread>

namespace tensorgrove {
namespace {

std::atomic<bool (*)()> shutdown_test = nullptr;
std::atomic<std::thread::id> shutdown_thread;
std::atomic<std::terminate_handler> outer_handler = nullptr;

void park_if_shutting_down() {
  const auto is_shutting_down = shutdown_test.load();
  if (is_shutting_down == nullptr || !is_shutting_down() ||
      std::this_thread::get_id() == shutdown_thread.load())
    return;
  while (true) pause();
}

/// Covers a thread whose unwinding meets a `noexcept` frame of torch before any frame of ours.
[[noreturn]] void on_terminate() {
  if (!std::current_exception()) park_if_shutting_down();
  if (const auto handler = outer_handler.load()) handler();
  std::abort();
}

}  // namespace

void park_exiting_threads(bool (*is_shutting_down)()) {
  shutdown_thread = std::this_thread::get_id();
  if (shutdown_test.exchange(is_shutting_down) == nullptr)
    outer_handler = std::set_terminate(on_terminate);
}

}  // namespace tensorgrove

#ifdef __linux__
// The unwinder asks this routine what to do with each frame that has a destructor, a handler or a
// `noexcept`. The linker's --wrap gives ours to the frames of the library and of the extension,
// nanobind's included, at no cost to a call.
// NOLINTBEGIN(bugprone-reserved-identifier): the names are the ABI's and the linker's
extern "C" {

_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class,
                                                _Unwind_Exception*, _Unwind_Context*);

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                _Unwind_Exception_Class kind,
                                                _Unwind_Exception* exception,
                                                _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0) tensorgrove::park_if_shutting_down();
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
// NOLINTEND(bugprone-reserved-identifier)
#endif
