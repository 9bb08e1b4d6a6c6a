#include "tensorgrove/storage/json.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace tensorgrove::storage {
namespace {

void append_escape(std::string& out, uint32_t unit) {
  out += "\\u";
  for (unsigned shift = 16; shift > 0;) out += "0123456789abcdef"[(unit >> (shift -= 4)) & 15U];
}

void write(std::string& out, const Json& value, size_t depth) {
  if (depth > kMaxJsonDepth)
    fail(ErrorKind::Value, "metadata may nest ", kMaxJsonDepth, " levels deep at most");
  const char* separator = "";
  if (const auto* items = value.find<Json::Array>()) {
    out += '[';
    for (const Json& item : *items) write(out += std::exchange(separator, ","), item, depth + 1);
    out += ']';
  } else if (const auto* members = value.find<Json::Members>()) {
    out += '{';
    for (const auto& [name, member] : *members) {
      append_json_text(out += std::exchange(separator, ","), name);
      write(out += ':', member, depth + 1);
    }
    out += '}';
  } else if (const auto* text = value.find<std::string>()) {
    append_json_text(out, *text);
  } else if (const auto* number = value.find<Json::Number>()) {
    out += number->text;
  } else {
    out += value.is_null() ? "null" : value.flag() ? "true" : "false";
  }
}

template <class Value, class Visit>
void for_each_array(Value& value, const Visit& visit) {
  if (auto* items = value.template find<Json::Array>()) {
    visit(*items);
    for (auto& item : *items) for_each_array(item, visit);
  } else if (auto* members = value.template find<Json::Members>()) {
    for (auto& member : *members) for_each_array(member.second, visit);
  }
}

}  // namespace

void append_json_text(std::string& out, std::string_view text) {
  out += '"';
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = [&](size_t ahead) -> uint32_t {
      return static_cast<uint8_t>(text[at + ahead]);
    };
    if (byte(0) == '"' || byte(0) == '\\') {
      out.append({'\\', text[at]});
    } else if (byte(0) < 0x20) {
      append_escape(out, byte(0));
    } else if (byte(0) == 0xED && at + 2 < text.size() && byte(1) >= 0xA0) {
      // A lone surrogate, which UTF-8 must not hold.
      append_escape(out, 0xD000U | ((byte(1) & 63U) << 6U) | (byte(2) & 63U));
      at += 2;
    } else {
      out += text[at];
    }
  }
  out += '"';
}

std::string Json::dump() const {
  std::string out;
  write(out, *this, 0);
  if (std::cmp_greater(out.size(), kMaxJsonBytes))
    fail(ErrorKind::Value, "metadata and text may take ", kMaxJsonBytes,
         " bytes in a file at most");
  return out;
}

void Json::fail_kind(const char* expected) const {
  const char* kind = find<Array>() != nullptr ? "a list" : "an object";
  const bool is_simple = find<Array>() == nullptr && find<Members>() == nullptr;
  std::string shown = is_simple ? dump() : kind;
  if (shown.size() > 60) shown = "a long value";
  fail(ErrorKind::Value, "expected ", expected, ", found ", shown);
}

int64_t Json::count() const {
  if (const auto* number = find<Number>()) {
    int64_t value = -1;
    const char* end = number->text.data() + number->text.size();
    if (std::from_chars(number->text.data(), end, value).ptr == end && value >= 0) return value;
  }
  fail_kind("an integer that is not negative");
}

const Json& Json::at(std::string_view name) const {
  const auto found = std::ranges::find(members(), name, &Member::first);
  if (found == members().end()) fail(ErrorKind::Value, "the member \"", name, "\" is missing");
  return found->second;
}

const Json& Json::get(std::string_view name) const {
  static const Json null;
  if (is_null()) return null;
  const auto found = std::ranges::find(members(), name, &Member::first);
  return found == members().end() ? null : found->second;
}

Json& Json::add(std::string name, Json value) {
  if (is_null()) value_ = Members();
  if (find<Members>() == nullptr) fail_kind("an object");
  find<Members>()->emplace_back(std::move(name), std::move(value));
  return *this;
}

Json& Json::put(const std::string& name, Json value) {
  if (auto* own = find<Members>())
    std::erase_if(*own, [&](const Member& member) { return member.first == name; });
  return add(name, std::move(value));
}

Json tuples_in(const Json& value) {
  Json::Array positions;
  int64_t position = 0;
  for_each_array(value, [&](const Json::Array& array) {
    if (array.is_tuple) positions.emplace_back(position);
    ++position;
  });
  return positions.empty() ? Json() : Json(std::move(positions));
}

Json with_tuples(Json value, const Json& tuples) {
  if (tuples.is_null()) return value;
  auto next = tuples.items().begin();
  int64_t position = 0;
  for_each_array(value, [&](Json::Array& array) {
    array.is_tuple = next != tuples.items().end() && next->count() == position;
    if (array.is_tuple) ++next;
    ++position;
  });
  return value;
}

}  // namespace tensorgrove::storage
