#include "tensorgrove/sims/mujoco_engine.h"

#include <c10/util/FunctionRef.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <utility>

#include "tensorgrove/core/error.h"

namespace tensorgrove::mujoco {
namespace {

/// How `mjLogMessage` starts, and two of its levels. The constructor of Engine tests the layout.
struct LogMessage {
  int level;
  int topic;
  char subject;
};
constexpr int kWarning = 2;
constexpr int kError = 3;

/// Where a handler jumps to. MuJoCo is C, so an exception cannot be thrown through it.
struct Trap {
  std::jmp_buf target;
  std::array<char, 1024> text;
  void (*log)(const void*);
};
thread_local Trap* current_trap = nullptr;

void on_error(const void* text) {
  Trap& trap = *current_trap;
  std::strncpy(trap.text.data(), static_cast<const char*>(text), trap.text.size() - 1);
  trap.text.back() = '\0';
  std::longjmp(trap.target, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
}

void on_message(const void* message) {
  const auto* start = static_cast<const LogMessage*>(message);
  if (start->level >= kError) on_error(&start->subject);
  if (current_trap->log != nullptr) current_trap->log(message);
}

/// Whether `work` ended in a jump to `trap`. It must own nothing, since the jump runs no
/// destructor.
[[gnu::noinline]] bool is_trapped(Trap& trap, c10::function_ref<void()> work) {
  if (setjmp(trap.target) != 0) return true;  // NOLINT(modernize-avoid-setjmp-longjmp)
  work();
  return false;
}

constexpr const char* kProbe = "probe";
thread_local bool has_seen_probe = false;

void on_probe(const void* message) {
  const auto* start = static_cast<const LogMessage*>(message);
  has_seen_probe = start->level == kWarning && std::strcmp(&start->subject, kProbe) == 0;
}

template <class Pointer>
Pointer found(const Engine::Lookup& lookup, const char* name) {
  return reinterpret_cast<Pointer>(lookup(name));
}

template <class Pointer>
Pointer required(const Engine::Lookup& lookup, const char* name) {
  const auto function = found<Pointer>(lookup, name);
  if (function == nullptr) fail(ErrorKind::Runtime, "this version of MuJoCo has no ", name);
  return function;
}

}  // namespace

Engine::Engine(const Lookup& lookup)
    : step_(required<Call>(lookup, "mj_step")),
      step1_(required<Call>(lookup, "mj_step1")),
      step2_(required<Call>(lookup, "mj_step2")),
      forces_(required<Call>(lookup, "mj_rnePostConstraint")),
      set_log_handler_(found<Handler (*)(Handler)>(lookup, "_mjPRIVATE_setTlsLogHandler")),
      global_log_handler_(found<Handler (*)()>(lookup, "_mjPRIVATE_getGlobalLogHandler")),
      set_error_handler_(found<void (*)(Handler)>(lookup, "_mjPRIVATE__set_tls_error_fn")),
      error_handler_(found<Handler (*)()>(lookup, "_mjPRIVATE__get_tls_error_fn")) {
  bool can_catch = set_error_handler_ != nullptr && error_handler_ != nullptr;
  if (set_log_handler_ != nullptr) {
    // A warning takes the same way as an error, and is harmless if it goes astray.
    const auto warn = required<void (*)(const char*, ...)>(lookup, "mju_warning");
    has_seen_probe = false;
    const Handler before = set_log_handler_(on_probe);
    warn(kProbe);
    set_log_handler_(before);
    can_catch = has_seen_probe && global_log_handler_ != nullptr;
  }
  if (!can_catch) fail(ErrorKind::Runtime, "the errors of this version of MuJoCo cannot be caught");
}

Engine::Handler Engine::exchange_handler(Handler handler) const {
  if (set_log_handler_ != nullptr) return set_log_handler_(handler);
  const Handler before = error_handler_();
  set_error_handler_(handler);
  return before;
}

void Engine::call(const void* model, void* data, Sequence sequence, int64_t count) const {
  for (int64_t at = 0; at < count; ++at)
    (at == 0 && sequence == Sequence::Interleaved ? step2_ : step_)(model, data);
  if (sequence != Sequence::Plain)
    (sequence == Sequence::WithForces ? forces_ : step1_)(model, data);
}

std::optional<std::string> Engine::advance(const void* model, void* data, Sequence sequence,
                                           int64_t count) const {
  const bool has_log = set_log_handler_ != nullptr;
  Trap trap;
  trap.log = has_log ? global_log_handler_() : nullptr;
  Trap* const outer = std::exchange(current_trap, &trap);
  const Handler before = exchange_handler(has_log ? on_message : on_error);
  const bool has_failed = is_trapped(trap, [&] { call(model, data, sequence, count); });
  exchange_handler(before);
  current_trap = outer;
  if (has_failed) return trap.text.data();
  return std::nullopt;
}

}  // namespace tensorgrove::mujoco
