#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensorgrove/core/error.h"

namespace tensorgrove::storage {

inline constexpr int64_t kMaxJsonBytes = 1U << 30U;
inline constexpr size_t kMaxJsonDepth = 400;

/// JSON as Python writes it, which general parsers refuse or round: with `NaN`, `Infinity`, lone
/// surrogates and integers of any size. Members keep their order. An accessor throws if the value
/// is of another kind.
class Json {
 public:
  struct Number {
    std::string text;
  };
  struct Array : std::vector<Json> {
    using std::vector<Json>::vector;
    /// Marks an array that was a Python tuple. It is not written: see `tuples_in`.
    bool is_tuple = false;
  };
  using Member = std::pair<std::string, Json>;
  using Members = std::vector<Member>;

  Json() = default;
  Json(std::same_as<bool> auto value) : value_(value) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Json(Integer value) : value_(Number{std::to_string(value)}) {}
  Json(Number value) : value_(std::move(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Members value) : value_(std::move(value)) {}

  /// Throws on a syntax error, a repeated name, text that is no UTF-8, or a limit that is passed.
  static Json parse(std::string_view text);
  /// Throws if `parse` would refuse the result for its size or depth.
  std::string dump() const;

  bool is_null() const { return value_.index() == 0; }
  /// The value, or null if it is of another kind.
  template <class Kind>
  const Kind* find() const {
    return std::get_if<Kind>(&value_);
  }
  template <class Kind>
  Kind* find() {
    return std::get_if<Kind>(&value_);
  }
  bool flag() const { return as<bool>("true or false"); }
  /// A size or an offset: an integer that is not negative.
  int64_t count() const;
  const std::string& text() const { return as<std::string>("a string"); }
  const Array& items() const { return as<Array>("a list"); }
  const Members& members() const { return as<Members>("an object"); }

  /// The member `name`. Throws if there is none.
  const Json& at(std::string_view name) const;
  /// The member `name`, or null if it is missing or this value is null.
  const Json& get(std::string_view name) const;
  /// Appends a member that is known to be new. Null becomes an object first.
  Json& add(std::string name, Json value);
  /// Sets a member, which may exist.
  Json& put(const std::string& name, Json value);

 private:
  [[noreturn]] void fail_kind(const char* expected) const;
  template <class Kind>
  const Kind& as(const char* expected) const {
    if (find<Kind>() == nullptr) fail_kind(expected);
    return *find<Kind>();
  }

  std::variant<std::monostate, bool, Number, std::string, Array, Members> value_;
};

/// Appends `text` as a JSON string, with its quotes.
void append_json_text(std::string& out, std::string_view text);

/// The positions of the tuples among the arrays of `value`, in written order. Null if none.
Json tuples_in(const Json& value);
/// The inverse: `value` with the arrays at those positions marked as tuples.
Json with_tuples(Json value, const Json& tuples);

}  // namespace tensorgrove::storage
