#include "containers/bind.h"
#include "containers/output.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/ops/compare.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/pointwise.h"

namespace tensorgrove::python {
namespace {

enum class Form : uint8_t { Result, InPlace, Reversed };

/// Empty if `object` is of a type that arithmetic does not take.
std::optional<Operand> try_operand_for(const TensorDict& self, nb::handle object) {
  if (is_tensor(object) || is_container(object)) return Operand(as_value(object));
  if (PyDict_Check(object.ptr())) return Operand(as_operand_for(self, object));
  if (const std::optional<at::Scalar> number = as_number(object)) return Operand(*number);
  if (is_symbolic_int(object)) return Operand(at::Scalar(as_size(object)));
  if (is_numeric_array(object) || is_mapping(object)) return Operand(as_value(object));
  return std::nullopt;
}

Operand operand_for(const char* op, const TensorDict& self, nb::handle object) {
  if (std::optional<Operand> operand = try_operand_for(self, object)) return *std::move(operand);
  fail(ErrorKind::Type, op, ": expected a number, a tensor or a tensordict, got ", type_of(object));
}

TensorDict run(const char* op, Form form, const TensorDict& self, c10::ArrayRef<Operand> operands,
               PointwiseOptions options = {}) {
  options.reversed = form == Form::Reversed;
  return (form == Form::InPlace ? pointwise_ : pointwise)(op, self, operands, options);
}

/// The options for the argument `factor_name` (`alpha` or `value`), whose value is `factor`, and
/// for the argument `default`, whose value is `fallback`.
PointwiseOptions options_for(const char* factor_name, nb::handle factor, nb::handle fallback) {
  PointwiseOptions options;
  if (!factor.is_none())
    options.keywords.push_back({.name = factor_name, .value = as_scalar(factor)});
  if (fallback.is_none()) return options;
  if (PyUnicode_Check(fallback.ptr())) {
    if (as_string(fallback) != "intersection")
      fail(ErrorKind::Value, "default must be a tensor or \"intersection\", got ",
           nb::repr(fallback).c_str());
    options.pairing = Pairing::Intersection;
    return options;
  }
  options.pairing = Pairing::Union;
  options.fallback = as_tensor(to_python(as_value(fallback)));
  return options;
}

/// The name and docstring of the method for torch's operator `op`.
struct Method {
  Method(const char* op, Form form, const char* own_name = nullptr)
      : name(own_name != nullptr ? own_name : c10::str(op, form == Form::InPlace ? "_" : "")),
        doc(c10::str("`torch.", op, "` of every tensor",
                     form == Form::InPlace ? ", in place." : ".")) {}
  std::string name;
  std::string doc;
};

void bind_unary(const Type& type, const char* op, Form form, const char* name = nullptr) {
  const Method method(op, form, name);
  type.def(
      method.name.c_str(), [=](const TensorDict& self) { return run(op, form, self, {}); },
      method.doc.c_str());
}

void bind_binary(const Type& type, const char* op, Form form, const char* name = nullptr) {
  const Method method(op, form, name);
  if (std::string_view(op) == "add" || std::string_view(op) == "sub") {
    type.def(
        method.name.c_str(),
        [=](const TensorDict& self, nb::handle other, nb::handle alpha, nb::handle fallback) {
          return run(op, form, self, operand_for(op, self, other),
                     options_for("alpha", alpha, fallback));
        },
        "other"_a, "alpha"_a = nb::none(), nb::kw_only(), "default"_a = nb::none(),
        method.doc.c_str());
    return;
  }
  type.def(
      method.name.c_str(),
      [=](const TensorDict& self, nb::handle other, nb::handle fallback) {
        return run(op, form, self, operand_for(op, self, other),
                   options_for("", nb::none(), fallback));
      },
      "other"_a, "default"_a = nb::none(), method.doc.c_str());
}

void bind_operator(const Type& type, const std::string& name, const char* op, Form form) {
  type.def(
      name.c_str(),
      [=](const TensorDict& self, nb::handle other) -> Any {
        const std::optional<Operand> operand = try_operand_for(self, other);
        return {operand ? to_python(run(op, form, self, *operand)) : nb::not_implemented()};
      },
      "other"_a.none());
}

void bind_ternary(const Type& type, Form form) {
  for (const char* op : {"addcmul", "addcdiv"}) {
    const Method method(op, form);
    type.def(
        method.name.c_str(),
        [=](const TensorDict& self, nb::handle first, nb::handle second, nb::handle value) {
          return run(op, form, self, {operand_for(op, self, first), operand_for(op, self, second)},
                     options_for("value", value, nb::none()));
        },
        "other1"_a, "other2"_a, "value"_a.none() = 1, method.doc.c_str());
  }
  const Method method("lerp", form);
  type.def(
      method.name.c_str(),
      [=](const TensorDict& self, nb::handle end, nb::handle weight) {
        return run("lerp", form, self,
                   {operand_for("lerp", self, end), operand_for("lerp", self, weight)});
      },
      "end"_a, "weight"_a, method.doc.c_str());
}

TensorDict clamp_between(const TensorDict& self, nb::handle least, nb::handle most,
                         const Output& out) {
  const auto bound = [&](nb::handle object) {
    return object.is_none() ? Operand() : operand_for("clamp", self, object);
  };
  return maybe_into("clamp", clamp(self, bound(least), bound(most)), out);
}

void bind_comparison(const Type& type, const char* name, Comparison comparison) {
  type.def(
      name,
      [=](const TensorDict& self, nb::handle other) -> Any {
        if (self->kind() == Node::Kind::NonTensor) {
          return {to_python(compare_objects(
              self, is_non_tensor(other) ? as_container(other) : non_tensor(as_object(other)),
              comparison))};
        }
        const std::optional<Operand> operand = try_operand_for(self, other);
        if (!operand || operand->value().is_non_tensor())
          return {nb::bool_(comparison == Comparison::NotEqual)};
        return {to_python(compare(self, *operand, comparison))};
      },
      "other"_a.none(),
      "Boolean leaves, from comparing with a number, a tensor or the same keys of a tensordict.");
}

TensorDict where_into(const TensorDict& self, const Tensor& condition, nb::handle other,
                      const Output& out, const std::optional<at::Scalar>& pad,
                      bool update_batch_size) {
  const TensorDict result = where(condition, self, operand_for("where", self, other), pad);
  if (out && update_batch_size) return update(*out, result, {.update_batch_size = true});
  return maybe_into("where", result, out);
}

void bind_masks(const Type& type) {
  type.def("where", &where_into, "condition"_a, "other"_a, nb::kw_only(), "out"_a = nb::none(),
           "pad"_a = nb::none(), "update_batch_size"_a = false,
           "These leaves where `condition` holds, and `other` elsewhere. `pad` stands in for a "
           "tensor that one side lacks.")
      .def("masked_fill", &masked_fill, "mask"_a, "value"_a,
           "A copy with `value` in every tensor where `mask` holds.")
      .def("masked_fill_", &masked_fill_, "mask"_a, "value"_a,
           "Writes `value` into every tensor where `mask` holds.");
}

}  // namespace

void bind_arithmetic(const Type& type) {
  for (const Form form : {Form::Result, Form::InPlace}) {
    for (const char* op : {TENSORGROVE_UNARY(TENSORGROVE_QUOTED)}) bind_unary(type, op, form);
    for (const char* op :
         {"add", "sub", "mul", "div", "pow", "maximum", "minimum", "clamp_min", "clamp_max"})
      bind_binary(type, op, form);
    bind_ternary(type, form);
  }
  for (const char* op : {TENSORGROVE_TESTS(TENSORGROVE_QUOTED)}) bind_unary(type, op, Form::Result);
  for (const char* op : {TENSORGROVE_ORDERINGS(TENSORGROVE_QUOTED)})
    bind_operator(type, c10::str("__", op, "__"), op, Form::Result);
  bind_binary(type, "bitwise_and", Form::Result);
  bind_binary(type, "logical_and", Form::Result);
  bind_binary(type, "remainder", Form::Result, "mod");
  bind_binary(type, "sub", Form::Reversed, "rsub");
  bind_unary(type, "abs", Form::Result, "__abs__");
  bind_unary(type, "neg", Form::Result, "__neg__");
  bind_unary(type, "bitwise_not", Form::Result, "__invert__");
  using Names = std::pair<const char*, const char*>;
  for (const auto& [symbol, op] : {Names{"add", "add"},
                                   {"sub", "sub"},
                                   {"mul", "mul"},
                                   {"truediv", "div"},
                                   {"pow", "pow"},
                                   {"mod", "remainder"},
                                   {"and", "bitwise_and"},
                                   {"or", "bitwise_or"},
                                   {"xor", "bitwise_xor"}}) {
    bind_operator(type, c10::str("__", symbol, "__"), op, Form::Result);
    bind_operator(type, c10::str("__r", symbol, "__"), op, Form::Reversed);
  }
  for (const auto& [symbol, op] :
       {Names{"add", "add"}, {"sub", "sub"}, {"mul", "mul"}, {"truediv", "div"}, {"pow", "pow"}})
    bind_operator(type, c10::str("__i", symbol, "__"), op, Form::InPlace);
  type.def("clamp", &clamp_between, "min"_a = nb::none(), "max"_a = nb::none(), nb::kw_only(),
           "out"_a = nb::none(), "`torch.clamp` of every tensor.");
  bind_comparison(type, "__eq__", Comparison::Equal);
  bind_comparison(type, "__ne__", Comparison::NotEqual);
  nb::setattr(type.handle(), "__hash__", nb::none());
  bind_masks(type);
}

}  // namespace tensorgrove::python
