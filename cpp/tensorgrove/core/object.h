#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tensorgrove/core/shared.h"

namespace tensorgrove {

struct Schema;

/// An owning reference to a value that is no tensor: text from C++, or any object of the host
/// language. The default is "none".
class Object {
 public:
  /// The functions that handle one family of values: C++ text, or the host's objects.
  struct Ops {
    void (*retain)(void*) noexcept;
    void (*release)(void*) noexcept;
    bool (*equal)(void*, void*);
    /// A new reference to a deep copy.
    void* (*copy)(void*);
    std::string (*text)(void*);
    std::string (*type_name)(void*);
    /// For a class: its name, and its schema or null.
    std::string (*class_name)(void*);
    const Schema* (*schema)(void*);
    /// Whether the pointers are host objects, which must be reported to the host's cycle collector.
    bool hosted;
  };

  Object() = default;
  explicit Object(std::string text);
  /// Takes over one reference to `pointer`.
  Object(void* pointer, const Ops* ops) : pointer_(pointer), ops_(ops) {}
  Object(const Object& other) : pointer_(other.pointer_), ops_(other.ops_) {
    if (ops_ != nullptr) ops_->retain(pointer_);
  }
  Object(Object&& other) noexcept
      : pointer_(std::exchange(other.pointer_, nullptr)),
        ops_(std::exchange(other.ops_, nullptr)) {}
  Object& operator=(Object other) noexcept {
    std::swap(pointer_, other.pointer_);
    std::swap(ops_, other.ops_);
    return *this;
  }
  ~Object() {
    if (ops_ != nullptr) ops_->release(pointer_);
  }

  explicit operator bool() const { return ops_ != nullptr; }
  /// The host's object, or null if this is none or C++ text.
  void* hosted() const { return ops_ != nullptr && ops_->hosted ? pointer_ : nullptr; }
  /// The raw pointer if this object is of the family `ops`, else null.
  void* pointer_of(const Ops* ops) const { return ops_ == ops ? pointer_ : nullptr; }
  bool is(const Object& other) const { return pointer_ == other.pointer_; }
  bool equals(const Object& other) const;
  Object deep_copy() const;
  /// The value as Python's `str` would print it.
  std::string text() const;
  std::string type_name() const;
  /// For an object that is itself a class, its name.
  std::string class_name() const { return ops_ != nullptr ? ops_->class_name(pointer_) : ""; }
  const Schema* schema() const { return ops_ != nullptr ? ops_->schema(pointer_) : nullptr; }

  void visit(Visitor visitor) const {
    if (void* pointer = hosted()) visitor(pointer);
  }

 private:
  void* pointer_ = nullptr;
  const Ops* ops_ = nullptr;
};

}  // namespace tensorgrove
