#pragma once

#include <c10/util/StringUtil.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace tensorgrove {

/// The kind of an Error. Python gets the Python exception of the same name. `InPlace` (a failed
/// in-place write) and `Format` (an unreadable file) are both a ValueError and a RuntimeError.
enum class ErrorKind : uint8_t {
  Runtime,
  Key,
  Value,
  Index,
  Type,
  InPlace,
  Format,
  Assertion,
  Attribute,
  NotImplemented
};

/// Every error that tensorgrove itself raises. Errors from ATen pass through as `c10::Error`.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

/// Throws an Error whose message is `parts`, streamed one after another.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, c10::str(parts...));
}

}  // namespace tensorgrove
