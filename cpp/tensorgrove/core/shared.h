#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <bit>
#include <concepts>
#include <utility>

#include "tensorgrove/core/host.h"

namespace tensorgrove {

/// Receives each host object that a C++ object keeps alive, for the host's cycle collector.
using Visitor = c10::function_ref<void(void*)>;

/// The reference-counted base of nodes, specs and environments.
///
/// One word holds either the count or the address of the host's wrapper. Wrapping moves the count
/// into the wrapper, which from then on owns the object. So an object keeps one wrapper for life,
/// and those that the host never sees do not pay for one.
class Shared {
 public:
  Shared() = default;
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  virtual ~Shared() = default;

  void retain() const noexcept {
    uintptr_t state = state_.load(std::memory_order_relaxed);
    while (is_count(state)) {
      if (state_.compare_exchange_weak(state, state + kOne, std::memory_order_relaxed)) return;
    }
    host.retain(as_wrapper(state));
  }

  void release() const noexcept {
    uintptr_t state = state_.load(std::memory_order_acquire);
    while (is_count(state)) {
      if (state == kUnique) return destroy(this);
      if (state_.compare_exchange_weak(state, state - kOne, std::memory_order_acq_rel)) return;
    }
    host.release(as_wrapper(state));
  }

  /// Whether there is exactly one reference and no wrapper, so that nobody else can see a change.
  bool unique() const { return state_.load(std::memory_order_acquire) == kUnique; }

  /// The host's wrapper, or null.
  void* wrapper() const {
    const uintptr_t state = state_.load(std::memory_order_relaxed);
    return is_count(state) ? nullptr : as_wrapper(state);
  }

  /// Makes `wrapper` the owner, and returns how many existing references it must add to its count.
  size_t hand_over(void* wrapper) const {
    return state_.exchange(reinterpret_cast<uintptr_t>(wrapper)) / kOne;
  }

  /// Deletes `object`. A long chain of owned objects is deleted in a loop, not by deep recursion.
  static void destroy(const Shared* object) noexcept;

  /// Reports the host objects that this one holds, each once per reference.
  virtual void visit(Visitor /*visitor*/) const {}

  /// Drops what `visit` reports, to break a cycle.
  virtual void clear() {}

  /// Reports this object to `visitor`. An owner calls it from its own `visit`.
  void visit_as_child(Visitor visitor) const;

 private:
  static constexpr uintptr_t kOne = 2;
  static constexpr uintptr_t kUnique = kOne + 1;
  static bool is_count(uintptr_t state) { return (state & 1U) != 0; }
  static void* as_wrapper(uintptr_t state) { return std::bit_cast<void*>(state); }

  mutable std::atomic<uintptr_t> state_{kUnique};
};

/// An owning pointer to a Shared. `T` may be incomplete until it is dereferenced.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* object) : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  template <class U>
    requires(!std::same_as<U, T> && std::derived_from<U, T>)
  Ref(Ref<U> other) : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  /// Takes over the reference that a new object starts with.
  static Ref adopt(T* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }

  T* get() const { return static_cast<T*>(object_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  template <class U>
  friend class Ref;
  Shared* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

}  // namespace tensorgrove
