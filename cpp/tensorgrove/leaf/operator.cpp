#include "tensorgrove/leaf/operator.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>

namespace tensorgrove::leaf {

struct Operator::Overloads {
  std::vector<c10::OperatorHandle> handles;
};

namespace {

constexpr std::string_view kFunctionPrefix = "torch.";

const Operator::Overloads* overloads_of(std::string_view name) {
  static const auto& all = *[] {
    constexpr std::string_view kNamespace = "aten::";
    auto* found = new std::map<std::string, Operator::Overloads, std::less<>>;
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    std::vector<c10::OperatorName> names = dispatcher.getAllOpNames();
    std::ranges::sort(names, {}, &c10::OperatorName::overload_name);
    for (const c10::OperatorName& full : names) {
      const auto handle =
          full.name.starts_with(kNamespace) ? dispatcher.findSchema(full) : std::nullopt;
      if (handle) (*found)[full.name.substr(kNamespace.size())].handles.push_back(*handle);
    }
    return found;
  }();
  static const Operator::Overloads none;
  if (name.starts_with(kFunctionPrefix)) name.remove_prefix(kFunctionPrefix.size());
  const auto found = all.find(name);
  return found != all.end() ? &found->second : &none;
}

/// Whether a value is of the kind that a parameter takes.
struct Fits {
  using Kind = c10::TypeKind;
  const c10::Type& type;

  bool is(Kind kind) const { return type.kind() == kind; }
  bool is_list_of(Kind kind) const {
    return is(Kind::ListType) && type.containedType(0)->kind() == kind;
  }

  bool operator()(const Tensor& /*value*/) const { return is(Kind::TensorType); }
  bool operator()(at::TensorList /*value*/) const { return is_list_of(Kind::TensorType); }
  bool operator()(const SymInt& /*value*/) const {
    return is(Kind::IntType) || is(Kind::SymIntType);
  }
  bool operator()(ShapeRef /*value*/) const {
    return is_list_of(Kind::IntType) || is_list_of(Kind::SymIntType);
  }
  bool operator()(const at::Scalar& value) const {
    return is(Kind::NumberType) || (is(Kind::FloatType) && value.isFloatingPoint());
  }
  bool operator()(at::ScalarType /*value*/) const { return is(Kind::ScalarTypeType); }
  bool operator()(at::Device /*value*/) const { return is(Kind::DeviceObjType); }
  bool operator()(at::Layout /*value*/) const { return is(Kind::LayoutType); }
  bool operator()(at::MemoryFormat /*value*/) const { return is(Kind::MemoryFormatType); }
  bool operator()(bool /*value*/) const { return is(Kind::BoolType); }
  bool operator()(std::string_view /*value*/) const { return is(Kind::StringType); }
  bool operator()(IndexRef /*value*/) const { return false; }
  bool operator()(std::monostate /*value*/) const { return false; }
};

bool fits(const HostArg& value, const c10::Argument& parameter) {
  const c10::Type& type = *parameter.real_type();
  if (type.kind() != c10::TypeKind::OptionalType) return std::visit(Fits{type}, value);
  return std::holds_alternative<std::monostate>(value) ||
         std::visit(Fits{*type.containedType(0)}, value);
}

/// The argument for each parameter of an overload; null where the default applies.
using Binding = c10::SmallVector<const HostArg*, 8>;

bool bind(const c10::FunctionSchema& schema, Args args, Keywords keywords, Binding& binding) {
  const std::vector<c10::Argument>& parameters = schema.arguments();
  binding.clear();
  size_t used = 0;
  for (size_t at = 0; at < parameters.size(); ++at) {
    const c10::Argument& parameter = parameters[at];
    const HostArg* value = at < args.size() && !parameter.kwarg_only() ? &args[at] : nullptr;
    for (const Keyword& keyword : keywords) {
      if (value == nullptr && parameter.name() == keyword.name) value = &keyword.value;
    }
    if (value != nullptr ? !fits(*value, parameter) : !parameter.default_value()) return false;
    used += value != nullptr ? 1 : 0;
    binding.push_back(value);
  }
  return used == args.size() + keywords.size();
}

const c10::OperatorHandle* choose(const Operator::Overloads& overloads, Args args,
                                  Keywords keywords, Binding& binding) {
  for (const c10::OperatorHandle& handle : overloads.handles) {
    if (bind(handle.schema(), args, keywords, binding)) return &handle;
  }
  return nullptr;
}

struct Box {
  template <class Plain>
  c10::IValue operator()(const Plain& value) const {
    return value;
  }
  c10::IValue operator()(IndexRef /*value*/) const { return {}; }
  c10::IValue operator()(std::monostate /*value*/) const { return {}; }
};

bool needs_host(const Router& router, const HostArg& arg) {
  if (const auto* tensor = std::get_if<Tensor>(&arg)) return router.hosted(*tensor);
  const auto* list = std::get_if<at::TensorList>(&arg);
  return list != nullptr &&
         std::ranges::any_of(*list, [&](const Tensor& tensor) { return router.hosted(tensor); });
}

}  // namespace

Operator::Operator(std::string name) : name_(std::move(name)), overloads_(overloads_of(name_)) {}

bool Operator::accepts(Args args, Keywords keywords) const {
  Binding binding;
  return choose(*overloads_, args, keywords, binding) != nullptr;
}

Tensors Operator::all_results(const Router& router, Args args, Keywords keywords) const {
  if (std::ranges::any_of(args, [&](const HostArg& arg) { return needs_host(router, arg); }))
    return host.call(name_.c_str(), args, keywords);
  Binding binding;
  const c10::OperatorHandle* handle = choose(*overloads_, args, keywords, binding);
  if (handle == nullptr)
    fail(ErrorKind::Type, name_, ": torch has no such operator for these arguments");
  const std::vector<c10::Argument>& parameters = handle->schema().arguments();
  std::vector<c10::IValue> stack;
  stack.reserve(binding.size());
  for (size_t at = 0; at < binding.size(); ++at)
    stack.push_back(binding[at] != nullptr ? std::visit(Box(), *binding[at])
                                           : *parameters[at].default_value());
  handle->callBoxed(stack);
  Tensors results;
  for (c10::IValue& result : stack) {
    if (result.isTensor())
      results.push_back(std::move(result).toTensor());
    else if (result.isTensorList())
      std::ranges::move(result.toTensorVector(), std::back_inserter(results));
  }
  return results;
}

Tensor Operator::operator()(const Router& router, Args args, Keywords keywords) const {
  Tensors results = all_results(router, args, keywords);
  if (results.empty()) fail(ErrorKind::Type, name_, ": did not return a tensor");
  return std::move(results.front());
}

}  // namespace tensorgrove::leaf
