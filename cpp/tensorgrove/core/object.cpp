#include "tensorgrove/core/object.h"

#include "tensorgrove/core/schema.h"

namespace tensorgrove {
namespace {

struct Text : Shared {
  explicit Text(std::string value, std::unique_ptr<const Schema> schema = nullptr)
      : value(std::move(value)), schema(std::move(schema)) {}
  const std::string value;
  /// Set if the text is the name of a tensorclass.
  const std::unique_ptr<const Schema> schema;
};

Text* as_text(void* pointer) { return static_cast<Text*>(pointer); }

constexpr Object::Ops kTextOps{
    .retain = [](void* self) noexcept { as_text(self)->retain(); },
    .release = [](void* self) noexcept { as_text(self)->release(); },
    .equal = [](void* a, void* b) { return as_text(a)->value == as_text(b)->value; },
    .copy = [](void* self) -> void* { return new Text(as_text(self)->value); },
    .text = [](void* self) { return as_text(self)->value; },
    .type_name = [](void*) { return std::string("str"); },
    .class_name = [](void* self) { return as_text(self)->value; },
    .schema = [](void* self) { return as_text(self)->schema.get(); },
    .hosted = false,
};

}  // namespace

Object::Object(std::string text) : pointer_(new Text(std::move(text))), ops_(&kTextOps) {}

Object make_tensorclass(std::string name, std::vector<Key> fields) {
  auto schema = std::make_unique<const Schema>(Schema{.fields = std::move(fields), .closed = true});
  return {new Text(std::move(name), std::move(schema)), &kTextOps};
}

bool Object::equals(const Object& other) const {
  if (is(other)) return true;
  if (!*this || !other) return false;
  if (ops_ == other.ops_) return ops_->equal(pointer_, other.pointer_);
  return type_name() == other.type_name() && text() == other.text();
}

Object Object::deep_copy() const { return *this ? Object(ops_->copy(pointer_), ops_) : Object(); }

std::string Object::text() const { return *this ? ops_->text(pointer_) : "None"; }

std::string Object::type_name() const { return *this ? ops_->type_name(pointer_) : "NoneType"; }

}  // namespace tensorgrove
