#include "envs/adapters/ports.h"

#include "containers/arguments.h"
#include "envs/adapters/numbers.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/numbers.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/specs/narrowing.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove::python {
namespace {

Role role_of(const EnvSpecs& specs, const Path& key, std::initializer_list<Role> roles) {
  for (const Role role : roles) {
    const Ref<Spec>* spec = specs.full(role)->find(key);
    if (spec != nullptr && *spec && as_composite(*spec) == nullptr) return role;
  }
  fail(ErrorKind::Key, "the adapter connects the entry ", key, ", but has no leaf spec for it");
}

c10::DimVector joined(c10::IntArrayRef lead, c10::IntArrayRef shape) {
  c10::DimVector sizes(lead);
  sizes.append(shape.begin(), shape.end());
  return sizes;
}

/// `container[key]`, or null if there is none. It raises no exception for a dict, which is faster.
nb::object find_item(nb::handle container, nb::handle key) {
  if (PyDict_CheckExact(container.ptr())) return find_in_dict(container, key);
  nb::object found = nb::steal(PyObject_GetItem(container.ptr(), key.ptr()));
  if (!found.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_LookupError) == 0) throw nb::python_error();
    PyErr_Clear();
  }
  return found;
}

bool holds_objects(const Spec& spec) { return spec.class_name() == "NonTensor"; }

/// Copies `tensor` into `slot` if its bytes are all there is to it.
bool store(const Tensor& tensor, const Slot* slot) {
  if (slot == nullptr || !leaf::Router().direct(tensor) || !slot->has_form(tensor)) return false;
  slot->fill_from(leaf::bytes(*tensor.expect_contiguous()));
  return true;
}

/// Whether `given` has one number for each choice, where a one-hot tensor of `shape` is wanted.
bool holds_positions(const Tensor& given, c10::DimVector shape, const DiscreteSpec* choices) {
  if (given.is_nested() || choices == nullptr || !choices->is_one_hot()) return false;
  shape.pop_back();
  if (!choices->is_multi()) return is_near(given.sizes(), shape);
  return given.numel() == c10::multiply_integers(shape) * std::ssize(choices->counts());
}

}  // namespace

OutputPort::Route::Route(nb::handle items) : is_absent(items.is_none()) {
  if (is_absent) return;
  for (const nb::handle item : items) {
    if (nb::hasattr(item, "out_of")) {
      steps.push_back({.position = load<Py_ssize_t>(item.attr("position")),
                       .out_of = load<Py_ssize_t>(item.attr("out_of"))});
      TORCH_CHECK(steps.back().position >= 0 && steps.back().position < steps.back().out_of);
    } else if (nb::hasattr(item, "starts")) {
      choices = {.shape = as_sizes(item.attr("shape")),
                 .counts = as_sizes(item.attr("counts")),
                 .starts = as_sizes(item.attr("starts")),
                 .is_one_hot = is_true(item.attr("one_hot"))};
      const int64_t count = c10::multiply_integers(choices->shape);
      const int64_t per_row = std::ssize(choices->counts);
      TORCH_CHECK(per_row > 0 && count % per_row == 0 && std::ssize(choices->starts) == per_row);
      choices->size =
          choices->is_one_hot ? count / per_row * c10::sum_integers(choices->counts) : count;
    } else {
      steps.push_back({.item = item, .is_call = PyCallable_Check(item.ptr()) != 0});
      if (PyLong_CheckExact(item.ptr())) steps.back().position = load<Py_ssize_t>(item);
    }
  }
}

OutputPort::OutputPort(EnvSpecs& specs, Path key, nb::handle declared, bool copies)
    : key_(std::move(key)),
      role_(role_of(specs, key_, {Role::Observation, Role::Reward, Role::Done, Role::State})),
      spec_(specs.full(role_)->specified_at(key_)),
      shape_(spec_->shape()),
      size_(c10::multiply_integers(shape_)),
      dtype_(spec_->dtype().value_or(at::kFloat)),
      batch_rank_(specs.batch_size().size()),
      is_optional_(is_true(declared.attr("optional"))),
      is_summed_(role_ == Role::Reward || is_true(declared.attr("summed"))),
      is_detached_(is_true(declared.attr("detached"))),
      copies_(copies),
      has_fixed_form_(!holds_objects(*spec_) && !spec_->is_dynamic() && spec_->dtype()) {
  for (const auto plan = specs.plan(); const DoneGroup& group : plan->groups)
    is_ending_ |= role_ == Role::Done && group.outermost && group.prefix == Path(key_.parent());
  const nb::object agents = declared.attr("agents");
  nb::list routes;
  for (const nb::handle route :
       agents.is_none() ? nb::make_tuple(declared.attr("route")) : nb::tuple(agents))
    routes.append(route.is_none() ? nb::none() : nb::object(nb::tuple(route)));
  owner_ = nb::tuple(routes);
  for (const nb::handle route : owner_) routes_.emplace_back(route);
  if (agents.is_none()) return;
  members_ = unbind(spec_, static_cast<int64_t>(batch_rank_));
  if (members_.size() != routes_.size() || members_.empty())
    fail(ErrorKind::Value, "the adapter has ", routes_.size(), " routes for ", key_,
         ", but its spec has ", members_.size(), " agents");
}

void OutputPort::refuse(const std::string& problem) const {
  fail(ErrorKind::Runtime, "the simulator's value for ", key_, " ", problem);
}

nb::object OutputPort::item_of(nb::handle sequence, const Step& step) const {
  PyObject* items = sequence.ptr();
  const bool is_sequence = PySequence_Check(items) != 0;
  if (!is_sequence || std::cmp_not_equal(nb::len(sequence), step.out_of)) {
    refuse(c10::str("should be in a tuple of ", step.out_of, ", got ", type_of(sequence),
                    is_sequence ? c10::str(" of ", nb::len(sequence)) : ""));
  }
  return own(PySequence_GetItem(items, step.position));
}

inline nb::object OutputPort::follow(nb::handle raw, const Route& route) const {
  if (route.is_absent) return nb::none();
  nb::object value = nb::borrow(raw);
  for (const Step& step : route.steps) {
    PyObject* object = value.ptr();
    if (step.position >= 0 && PyTuple_CheckExact(object) &&
        (step.out_of > 0 ? Py_SIZE(object) == step.out_of : Py_SIZE(object) > step.position)) {
      value = nb::borrow(PyTuple_GET_ITEM(object, step.position));
    } else if (step.is_call) {
      if (!PyBool_Check(object) || !step.item.is(value.type()))
        value = own(PyObject_CallOneArg(step.item.ptr(), value.ptr()));
    } else if (step.out_of > 0) {
      value = item_of(value, step);
    } else if (nb::object found = find_item(value, step.item); found.is_valid()) {
      value = std::move(found);
    } else if (!is_optional_) {
      refuse(c10::str("is missing: there is no item ", nb::repr(step.item).c_str()));
    } else {
      return nb::none();
    }
    if (is_optional_ && value.is_none()) break;
  }
  if (value.is_none() && !is_optional_ && !holds_objects(*spec_)) refuse("is None");
  return value;
}

OutputPort::Values OutputPort::follow_all(nb::handle raw) const {
  Values values;
  for (const Route& route : routes_) values.push_back(follow(raw, route));
  return values;
}

void OutputPort::copy_numbers(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype,
                              std::byte* out) const {
  if (copy_directly(value, shape, dtype, out)) return;
  const nb::object array =
      as_ndarray(is_tensor(value) ? value.attr("detach")().attr("cpu")() : nb::borrow(value));
  const c10::DimVector own_shape = array_shape(array);
  const bool is_flat = PyList_Check(value.ptr()) &&
                       c10::IntArrayRef(own_shape).equals({c10::multiply_integers(shape)});
  if (const auto problem =
          read_array(array, is_flat || is_near(own_shape, shape) ? own_shape : shape, dtype, out))
    refuse(*problem);
}

void OutputPort::copy_value(const Route& route, nb::handle value, c10::IntArrayRef shape,
                            at::ScalarType dtype, std::byte* out) const {
  if (value.is_none()) {
    std::fill_n(out, c10::multiply_integers(shape) * c10::elementSize(dtype), std::byte{0});
    return;
  }
  if (!route.choices) return copy_numbers(value, shape, dtype, out);
  const auto& [own_shape, counts, starts, is_one_hot, size] = *route.choices;
  TORCH_CHECK(dtype == at::kLong && c10::multiply_integers(shape) == size);
  c10::SmallVector<int64_t, 8> given(c10::multiply_integers(own_shape));
  copy_numbers(value, own_shape, dtype, reinterpret_cast<std::byte*>(given.data()));
  auto* entry = reinterpret_cast<int64_t*>(out);
  if (is_one_hot) std::fill_n(entry, size, 0);
  for (size_t at = 0; const int64_t choice : given) {
    const int64_t last = starts[at] + counts[at] - 1;
    if (choice < starts[at] || choice > last)
      refuse(c10::str("is ", choice, ", outside its space's ", starts[at], " to ", last));
    entry[is_one_hot ? choice - starts[at] : 0] = is_one_hot ? 1 : choice - starts[at];
    entry += is_one_hot ? counts[at] : 1;
    if (++at == counts.size()) at = 0;
  }
}

bool OutputPort::is_concatenation(const Values& values, c10::IntArrayRef lead) const {
  return has_fixed_form_ && (members_.empty() || lead.size() + batch_rank_ == 0) &&
         (is_detached_ || std::ranges::none_of(values, is_tensor));
}

void OutputPort::concatenate(const Values& values, c10::IntArrayRef shape, at::ScalarType dtype,
                             std::byte* out) const {
  if (members_.empty()) return copy_value(routes_.front(), values.front(), shape, dtype, out);
  const size_t size = c10::multiply_integers(shape.slice(1)) * c10::elementSize(dtype);
  for (size_t at = 0; at < values.size(); ++at)
    copy_value(routes_[at], values[at], shape.slice(1), dtype, out + (at * size));
}

inline bool OutputPort::copy_usual(PyObject* value, std::byte* out) const {
  const auto put = [out](auto number) {
    return std::memcpy(out, &number, sizeof(number)) != nullptr;
  };
  if (const std::optional<Choices>& choices = routes_.front().choices) {
    if (!choices->shape.empty() || !PyLong_CheckExact(value) || dtype_ != at::kLong ||
        choices->size != size_)
      return false;
    int overflow = 0;
    const int64_t choice = PyLong_AsLongLongAndOverflow(value, &overflow);
    const int64_t start = choices->starts.front();
    if (overflow != 0 || choice < start || choice >= start + choices->counts.front()) return false;
    if (!choices->is_one_hot) return put(choice - start);
    std::fill_n(reinterpret_cast<int64_t*>(out), size_, 0);
    reinterpret_cast<int64_t*>(out)[choice - start] = 1;
    return true;
  }
  if (dtype_ == at::kBool) return size_ == 1 && PyBool_Check(value) && put(value == Py_True);
  const bool is_double = dtype_ == at::kDouble;
  if (dtype_ != at::kFloat && !is_double) return false;
  if (PyFloat_CheckExact(value)) {
    const double number = PyFloat_AS_DOUBLE(value);
    return size_ == 1 && (is_double ? put(number) : put(static_cast<float>(number)));
  }
  const std::optional<ArrayView> array = size_ > 1 ? view_of_array(value) : std::nullopt;
  return array && array->format == (is_double ? 'd' : 'f') &&
         std::ranges::equal(array->shape, shape_, std::equal_to()) &&
         std::memcpy(out, array->data, size_ * array->item_size) != nullptr;
}

Value OutputPort::read(nb::handle raw, c10::IntArrayRef lead, const Slot* slot) const {
  if (!members_.empty()) return read_values(follow_all(raw), lead, slot);
  const nb::object value = follow(raw, routes_.front());
  if (!has_fixed_form_ || !lead.empty() || (slot == nullptr && !copies_) ||
      (!is_detached_ && is_tensor(value)))
    return read_values({value}, lead, slot);
  Tensor tensor = slot != nullptr ? Tensor() : leaf::allocate(shape_, dtype_);
  std::byte* out = slot != nullptr ? slot->data : leaf::mutable_bytes(tensor);
  if (!direct_route() || !copy_usual(value.ptr(), out))
    copy_value(routes_.front(), value, shape_, dtype_, out);
  return tensor;
}

Value OutputPort::read_values(const Values& values, c10::IntArrayRef lead, const Slot* slot) const {
  if (!members_.empty() && is_concatenation(values, lead)) {
    Tensor tensor = slot != nullptr ? Tensor() : leaf::allocate(shape_, dtype_);
    concatenate(values, shape_, dtype_, slot != nullptr ? slot->data : leaf::mutable_bytes(tensor));
    return tensor;
  }
  if (slot == nullptr) return assemble(values, lead, copies_);
  const Tensor tensor = assemble(values, lead, /*copies=*/false).tensor();
  if (store(tensor, slot)) return {};
  return copies_ ? leaf::clone(leaf::Router(), tensor) : tensor;
}

Value OutputPort::read_agent(nb::handle raw, c10::IntArrayRef lead, size_t agent) const {
  if (!members_.at(agent)) return {};
  return convert(routes_[agent], follow(raw, routes_[agent]), *members_[agent], lead, copies_);
}

void OutputPort::add(nb::handle raw, c10::IntArrayRef lead, Sum& sum) const {
  const Values values = follow_all(raw);
  if (!is_concatenation(values, lead) || (dtype_ != at::kFloat && dtype_ != at::kDouble)) {
    const Value entry = assemble(values, lead, copies_);
    if (!entry.is_tensor()) refuse("cannot be summed");
    sum.tensors = sum.tensors.defined() ? sum.tensors.add(entry.tensor()) : entry.tensor();
    return;
  }
  const c10::DimVector shape = joined(lead, shape_);
  c10::SmallVector<double, 2> numbers(c10::multiply_integers(shape));
  concatenate(values, shape, at::kDouble, reinterpret_cast<std::byte*>(numbers.data()));
  sum.numbers.resize(numbers.size());
  std::ranges::transform(sum.numbers, numbers, sum.numbers.begin(), std::plus());
}

Value OutputPort::read(const Sum& sum, c10::IntArrayRef lead, const Slot* slot) const {
  if (sum.numbers.empty() && sum.tensors.defined())
    return store(sum.tensors, slot) ? Tensor() : sum.tensors;
  const bool is_in_place = slot != nullptr && !sum.tensors.defined();
  const Tensor total = is_in_place ? Tensor() : leaf::allocate(joined(lead, shape_), dtype_);
  std::byte* out = is_in_place ? slot->data : leaf::mutable_bytes(total);
  if (dtype_ == at::kFloat) {
    std::ranges::copy(sum.numbers, reinterpret_cast<float*>(out));
  } else {
    std::ranges::copy(sum.numbers, reinterpret_cast<double*>(out));
  }
  return sum.tensors.defined() ? sum.tensors.add(total.to(sum.tensors.device())) : total;
}

Value OutputPort::objects_of_rows(nb::handle value, int64_t rows) const {
  std::vector<TensorDict> objects;
  objects.reserve(rows);
  for (int64_t row = 0; row < rows; ++row)
    objects.push_back(
        non_tensor(as_object(item_of(value, {.position = row, .out_of = rows})).deep_copy()));
  return stack(objects, 0);
}

Value OutputPort::convert(const Route& route, nb::handle value, const Spec& spec,
                          c10::IntArrayRef lead, bool copies) const {
  c10::DimVector shape = joined(lead, spec.shape());
  if (holds_objects(spec)) {
    if (batch_rank_ == 1 && shape.size() == 1) return objects_of_rows(value, shape.front());
    return non_tensor(as_object(value).deep_copy(), {.batch = to_shape(shape)});
  }
  if (!spec.dtype()) refuse("has no one dtype");
  const at::ScalarType dtype = *spec.dtype();
  const bool may_share = is_tensor(value) ? !is_detached_ : !copies_ && is_numeric_array(value);
  if (!spec.is_dynamic() && (!may_share || route.choices)) {
    Tensor tensor = leaf::allocate(shape, dtype);
    copy_value(route, value, shape, dtype, leaf::mutable_bytes(tensor));
    return tensor;
  }
  if (value.is_none()) return spec.zero(lead);
  const Tensor given = is_tensor(value) ? as_tensor(value) : array_to_tensor(as_ndarray(value));
  for (size_t dim = 0; dim < shape.size() && std::cmp_less(dim, given.dim()); ++dim)
    shape[dim] = shape[dim] == kRagged ? given.size(dim) : shape[dim];
  if (!is_near(given.sizes(), shape))
    refuse(c10::str("has shape ", given.sizes(), ", not ", c10::IntArrayRef(shape)));
  const leaf::Router router;
  Tensor tensor = c10::isIntegralType(dtype, /*includeBool=*/false)
                      ? narrowed(given, dtype)
                      : leaf::to(router, given, {.dtype = dtype});
  if (!tensor.defined()) refuse("has values that do not fit " + dtype_name(dtype));
  if (copies && tensor.is_same(given)) tensor = leaf::clone(router, tensor);
  return tensor.sizes() == c10::IntArrayRef(shape)
             ? tensor
             : leaf::reshape(router, tensor, tensor.dim(), to_shape(shape),
                             leaf::Copying::IfNeeded);
}

Value OutputPort::assemble(const Values& values, c10::IntArrayRef lead, bool copies) const {
  if (members_.empty()) return convert(routes_.front(), values.front(), *spec_, lead, copies);
  const size_t dim = lead.size() + batch_rank_;
  std::vector<Tensor> tensors;
  std::vector<TensorDict> objects;
  for (size_t agent = 0; agent < values.size(); ++agent) {
    if (!members_[agent]) refuse("is one that only some agents have, in a group that is not lazy");
    // Stacking copies them.
    const Value part =
        convert(routes_[agent], values[agent], *members_[agent], lead, /*copies=*/false);
    part.is_tensor() ? tensors.push_back(part.tensor()) : objects.push_back(part.node());
  }
  if (!objects.empty()) return stack(objects, static_cast<int64_t>(dim));
  // The zeros for an agent that has left are on the CPU, while the others may not be.
  const auto away = std::ranges::find_if_not(tensors, &Tensor::is_cpu);
  const at::Device device = away != tensors.end() ? away->device() : at::Device(at::kCPU);
  for (Tensor& tensor : tensors) tensor = leaf::to(leaf::Router(), tensor, {.device = device});
  return leaf::join(leaf::Router(), tensors, dim, leaf::Joining::Stack);
}

InputPort::Form::Form(Ref<Spec> given, Role role)
    : spec(std::move(given)),
      choices(role == Role::Action ? dynamic_cast<const DiscreteSpec*>(spec.get()) : nullptr),
      stacked(as_stacked(spec)),
      holds_objects(python::holds_objects(*spec)) {}

InputPort::InputPort(const EnvSpecs& specs, Path key, nb::handle declared)
    : key_(std::move(key)),
      role_(role_of(specs, key_, {Role::Action, Role::State})),
      form_(specs.full(role_)->specified_at(key_), role_),
      batch_rank_(specs.batch_size().size()),
      is_per_agent_(is_true(declared.attr("per_agent"))),
      as_tensor_(is_true(declared.attr("as_tensor"))),
      is_bounded_(is_true(declared.attr("bounded"))),
      is_finite_(is_true(declared.attr("finite"))),
      is_plain_(key_.size() == 1 && !is_per_agent_ && !as_tensor_ && !is_bounded_ && !is_finite_),
      advice_(as_string(declared.attr("advice"))) {
  for (const nb::handle function : declared.attr("functions"))
    functions_.push_back(nb::borrow(function));
}

inline nb::object InputPort::write_usual(const TensorDict& input) const {
  const bool is_dense = input->kind() == Node::Kind::Dense;
  const Value* entry =
      is_plain_ && is_dense && direct_route() ? input->entries().find(key_.front()) : nullptr;
  if (entry == nullptr || !entry->is_tensor()) return {};
  const Tensor& tensor = entry->tensor();
  if (!leaf::is_cpu_memory(tensor) || !tensor.is_contiguous() ||
      !std::ranges::equal(tensor.sizes(), form_.spec->shape(), std::equal_to()))
    return {};
  const DiscreteSpec* choices = form_.choices;
  if (choices == nullptr) {
    if (tensor.scalar_type() != form_.spec->dtype()) return {};
    return new_array(leaf::bytes(tensor), tensor.sizes(), tensor.scalar_type());
  }
  if (choices->form() != DiscreteSpec::Form::OneHot || choices->mask().defined() ||
      tensor.dim() != 1 || tensor.numel() == 0 || tensor.scalar_type() != at::kLong)
    return {};
  const std::span scores(reinterpret_cast<const int64_t*>(leaf::bytes(tensor)), tensor.numel());
  return nb::int_(std::ranges::max_element(scores) - scores.begin());
}

nb::object InputPort::write(const TensorDict& input, c10::IntArrayRef lead) const {
  nb::object value = lead.empty() ? write_usual(input) : nb::object();
  if (!value.is_valid())
    value = form_.holds_objects ? write_objects(input)
            : is_per_agent_     ? write_agents(input, lead)
                                : write_entry(form_, input, key_, lead);
  for (const nb::object& function : functions_)
    value = own(PyObject_CallOneArg(function.ptr(), value.ptr()));
  return value;
}

Tensor InputPort::shaped(const Form& form, const Tensor& tensor, c10::IntArrayRef lead) const {
  const c10::DimVector shape = joined(lead, form.spec->shape());
  if (tensor.is_nested() || !is_near(tensor.sizes(), shape)) {
    const bool is_advised = !advice_.empty() && holds_positions(tensor, shape, form.choices);
    fail(ErrorKind::Runtime, "step: entry ", key_, " has shape ",
         tensor.is_nested() ? "that varies" : c10::str(tensor.sizes()), ", but its spec has ",
         c10::IntArrayRef(shape), is_advised ? ". " + advice_ : "");
  }
  return tensor.sizes() == c10::IntArrayRef(shape) ? tensor : tensor.reshape(shape);
}

Tensor InputPort::checked(const Form& form, Tensor tensor) const {
  const at::ScalarType dtype = form.spec->dtype().value_or(tensor.scalar_type());
  if (tensor.scalar_type() != dtype) tensor = narrowed(tensor, dtype);
  if (!tensor.defined())
    fail(ErrorKind::Runtime, "step: entry ", key_, " has values that do not fit ",
         dtype_name(dtype));
  if (is_bounded_ && !form.spec->is_in(tensor.detach()))
    fail(ErrorKind::Runtime, "step: entry ", key_, " has values outside the bounds of its spec");
  if (is_finite_ && !std::ranges::all_of(leaf::read_all<double>(computable(tensor)),
                                         [](double number) { return std::isfinite(number); }))
    fail(ErrorKind::Runtime, "step: entry ", key_, " holds NaN or infinity");
  return tensor;
}

nb::object InputPort::to_simulator(Tensor tensor) const {
  if (as_tensor_) return to_python(leaf::clone(leaf::Router(), tensor));
  tensor = in_cpu_memory(key_, std::move(tensor));
  return new_array(leaf::bytes(tensor), tensor.sizes(), tensor.scalar_type());
}

nb::object InputPort::write_entry(const Form& form, const TensorDict& data, const Path& key,
                                  c10::IntArrayRef lead) const {
  if (form.holds_objects) return unwrapped(data.at(key, "step"));
  Tensor tensor = shaped(form, data.tensor(key, "step"), lead);
  if (form.choices == nullptr) return to_simulator(checked(form, std::move(tensor)));
  const Positions positions(*form.choices, key_, std::move(tensor));
  if (as_tensor_) return to_python(positions.tensor());
  if (positions.shape.empty()) return nb::int_(positions.values.front());
  return new_array(reinterpret_cast<const std::byte*>(positions.values.data()), positions.shape,
                   at::kLong);
}

nb::object InputPort::write_objects(const TensorDict& input) const {
  if (batch_rank_ != 1) return unwrapped(input.at(key_, "step"));
  nb::list objects;
  for (const TensorDict& row : unbind(input, 0)) objects.append(unwrapped(row.at(key_, "step")));
  return nb::tuple(objects);
}

nb::object InputPort::write_agents(const TensorDict& input, c10::IntArrayRef lead) const {
  const size_t dim = lead.size() + batch_rank_;
  nb::list values;
  if (form_.stacked != nullptr) {
    const auto& members = form_.stacked->members();
    const std::vector<TensorDict> agents =
        unbind(input.child(Path(key_.parent()), "step"), static_cast<int64_t>(dim));
    if (agents.size() != members.size())
      fail(ErrorKind::Runtime, "step: entry ", key_, " has ", agents.size(), " agents, not ",
           members.size());
    for (size_t at = 0; at < agents.size(); ++at)
      values.append(members[at] ? write_entry({members[at], role_}, agents[at], key_.back(), lead)
                                : nb::none());
    return values;
  }
  Tensor all = shaped(form_, input.tensor(key_, "step"), lead);
  if (form_.choices == nullptr) {
    all = checked(form_, std::move(all));
  } else if (const Positions positions(*form_.choices, key_, all);
             !as_tensor_ && positions.shape.size() == 1 && dim == 0) {
    for (const int64_t position : positions.values) values.append(position);
    return values;
  } else {
    all = positions.tensor();
  }
  for (const Tensor& part : leaf::unbind(leaf::Router(), all, wrap_dim("step", dim, all.dim())))
    values.append(to_simulator(part));
  return values;
}

}  // namespace tensorgrove::python
