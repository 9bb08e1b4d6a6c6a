#include <algorithm>
#include <charconv>
#include <utility>

#include "tensorgrove/storage/json.h"

namespace tensorgrove::storage {
namespace {

void append_utf8(std::string& out, uint32_t point) {
  const unsigned rest = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  const uint32_t lead = rest == 0 ? 0 : (0xFF80U >> rest) & 0xFFU;
  out += static_cast<char>(lead | (point >> (6 * rest)));
  for (unsigned at = rest; at-- > 0;) out += static_cast<char>(0x80U | ((point >> (6 * at)) & 63U));
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json document() {
    take("\xEF\xBB\xBF");
    Json result = value(0);
    skip_space();
    if (at_ < text_.size()) reject("there is more after the value");
    return result;
  }

 private:
  [[noreturn]] void reject(std::string_view reason) const {
    fail(ErrorKind::Value, "invalid JSON at byte ", at_, ": ",
         at_ < text_.size() ? reason : "it ends too soon");
  }

  uint32_t peek() const { return at_ < text_.size() ? static_cast<uint8_t>(text_[at_]) : 0; }

  bool take(std::string_view word) {
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  void skip_space() {
    while (peek() == ' ' || peek() == '\n' || peek() == '\r' || peek() == '\t') ++at_;
  }

  bool take_token(std::string_view token) {
    skip_space();
    return take(token);
  }

  void expect(std::string_view token) {
    if (!take_token(token)) reject("expected " + std::string(token));
  }

  Json value(size_t depth) {
    if (depth > kMaxJsonDepth) reject(c10::str("it nests deeper than ", kMaxJsonDepth, " levels"));
    if (take_token("\"")) return string();
    if (take("[")) return array(depth + 1);
    if (take("{")) return object(depth + 1);
    if (take("null")) return {};
    if (take("true")) return true;
    if (take("false")) return false;
    return number();
  }

  Json::Array array(size_t depth) {
    Json::Array items;
    for (bool is_first = true; !take_token("]"); is_first = false) {
      if (!is_first) expect(",");
      items.push_back(value(depth));
    }
    return items;
  }

  Json::Members object(size_t depth) {
    Json::Members members;
    while (!take_token("}")) {
      if (!members.empty()) expect(",");
      expect("\"");
      std::string name = string();
      expect(":");
      members.emplace_back(std::move(name), value(depth));
    }
    std::vector<std::string_view> names;
    names.reserve(members.size());
    for (const Json::Member& member : members) names.emplace_back(member.first);
    std::ranges::sort(names);
    if (const auto twice = std::ranges::adjacent_find(names); twice != names.end())
      fail(ErrorKind::Value, "the JSON member \"", *twice, "\" appears twice");
    return members;
  }

  void digits() {
    const size_t start = at_;
    while (peek() >= '0' && peek() <= '9') ++at_;
    if (at_ == start) reject("expected a value");
  }

  Json::Number number() {
    const size_t start = at_;
    if (!take("NaN") && !take("Infinity") && !take("-Infinity")) {
      take("-");
      if (!take("0")) digits();
      if (take(".")) digits();
      if (take("e") || take("E")) {
        if (!take("+")) take("-");
        digits();
      }
    }
    return {std::string(text_.substr(start, at_ - start))};
  }

  std::string string() {
    std::string out;
    while (!take("\"")) {
      if (take("\\"))
        append_utf8(out, escape());
      else if (peek() >= 0x80)
        append_utf8(out, multibyte());
      else if (peek() >= 0x20)
        out += text_[at_++];
      else
        reject("a string holds a control character");
    }
    return out;
  }

  uint32_t escape() {
    if (!take("u")) {
      const size_t kind = std::string_view("\"\\/bfnrt").find(static_cast<char>(peek()));
      if (kind == std::string_view::npos) reject("unknown escape");
      ++at_;
      return "\"\\/\b\f\n\r\t"[kind];
    }
    const uint32_t high = hex();
    const size_t after = at_;
    if (high >> 10U == 0xD800U >> 10U && take("\\u")) {
      if (const uint32_t low = hex(); low >> 10U == 0xDC00U >> 10U)
        return 0x10000 + ((high & 0x3FFU) << 10U) + (low & 0x3FFU);
    }
    at_ = after;
    return high;
  }

  uint32_t hex() {
    uint32_t unit = 0;
    const std::string_view four = text_.substr(at_, 4);
    if (std::from_chars(four.begin(), four.end(), unit, 16).ptr - four.begin() != 4)
      reject("expected four hexadecimal digits");
    at_ += 4;
    return unit;
  }

  uint32_t multibyte() {
    const unsigned rest = peek() >= 0xF0 ? 3 : peek() >= 0xE0 ? 2 : 1;
    bool is_valid = peek() >= 0xC0 && peek() < 0xF8;
    uint32_t point = peek() & (0x3FU >> rest);
    for (unsigned taken = 0; is_valid && taken < rest; ++taken) {
      ++at_;
      is_valid = peek() >> 6U == 2;
      point = (point << 6U) | (peek() & 63U);
    }
    const uint32_t least = rest == 1 ? 0x80 : rest == 2 ? 0x800 : 0x10000;
    if (!is_valid || point < least || point > 0x10FFFF || point >> 11U == 0xD800U >> 11U)
      reject("it is not UTF-8");
    ++at_;
    return point;
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

Json Json::parse(std::string_view text) {
  if (std::cmp_greater(text.size(), kMaxJsonBytes))
    fail(ErrorKind::Value, "its JSON has ", text.size(), " bytes, and the limit is ",
         kMaxJsonBytes);
  return Parser(text).document();
}

}  // namespace tensorgrove::storage
