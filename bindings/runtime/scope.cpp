#include "runtime/scope.h"

#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// The action for the end of a `with` block. A wrapper has a stack of these, one for each open
/// block. The top one may be pending: its block has not begun, and may never.
struct Scope final : Attachment, Pooled<Scope> {
  nb::object source;
  Undo undo;
  std::function<void(const TensorDict&)> restore;
  bool is_entered = false;
  std::unique_ptr<Attachment> outer;

  Scope() = default;
  ~Scope() override {
    while (outer)
      outer = std::move(static_cast<Scope&>(*outer).outer);  // recursion could overflow the stack
  }
};

std::unique_ptr<Scope> pop(Wrapper& wrapper) {
  std::unique_ptr<Scope> top(static_cast<Scope*>(wrapper.attachment));
  wrapper.attachment = top ? top->outer.release() : nullptr;
  return top;
}

bool has_pending(const Wrapper& wrapper) {
  return wrapper.attachment != nullptr &&
         !static_cast<const Scope*>(wrapper.attachment)->is_entered;
}

Scope& push(Wrapper& wrapper) {
  if (has_pending(wrapper)) pop(wrapper);
  auto* scope = new Scope;
  scope->outer.reset(std::exchange(wrapper.attachment, scope));
  return *scope;
}

/// A callable that returns `source`, or None once that is freed. The reference is strong for a
/// store, whose data remains after the last variable is gone.
nb::object reference_to_source(const TensorDict& source) {
  const nb::object wrapper = to_python(source);
  if (source->is_store()) return nb::cpp_function([wrapper] { return nb::object(wrapper); });
  return own(PyWeakref_NewRef(wrapper.ptr(), nullptr));
}

}  // namespace

Scoped writing_back(const TensorDict& result, const TensorDict& source, Undo undo) {
  Scoped scoped{to_python(result)};
  nb::object weak = result.is(source) ? nb::object() : reference_to_source(source);
  Scope& scope = push(as_wrapper(scoped.object));
  scope.source = std::move(weak);
  scope.undo = std::move(undo);
  return scoped;
}

Scoped restoring(const TensorDict& td, std::function<void(const TensorDict&)> restore) {
  Scoped scoped{to_python(td)};
  push(as_wrapper(scoped.object)).restore = std::move(restore);
  return scoped;
}

nb::object get_pending(nb::handle self) {
  return has_pending(as_wrapper(self)) ? nb::bool_(true) : nb::object(nb::none());
}

void set_pending(nb::handle self, nb::handle call) {
  if (call.is_none()) {
    if (has_pending(as_wrapper(self))) pop(as_wrapper(self));
    return;
  }
  const auto make_call = [method = nb::object(call[1]), args = nb::tuple(nb::object(call[2])),
                          kwargs = nb::object(call[3])](const TensorDict& td) {
    return container_type.handle().attr(method)(to_python(td), *args, **kwargs);
  };
  if (call[0].is_none()) {
    restoring(as_container(self), make_call);
    return;
  }
  // Only the method can make its inverse, so it is called again when a block ends.
  writing_back(as_container(self), as_container(call[0]),
               [=](const TensorDict& result, const TensorDict& source) {
                 const nb::object repeated = make_call(source);
                 const auto scope = is_container(repeated) ? pop(as_wrapper(repeated)) : nullptr;
                 if (!scope || !scope->undo) fail(ErrorKind::Type, "this call has no way back");
                 return scope->undo(result, source);
               });
}

void enter_scope(const TensorDict& td) {
  const nb::object self = to_python(td);
  Wrapper& wrapper = as_wrapper(self);
  (has_pending(wrapper) ? *static_cast<Scope*>(wrapper.attachment) : push(wrapper)).is_entered =
      true;
}

void leave_scope(const TensorDict& td, bool succeeded) {
  const nb::object self = to_python(td);
  Wrapper& wrapper = as_wrapper(self);
  if (has_pending(wrapper)) pop(wrapper);
  const std::unique_ptr<Scope> scope = pop(wrapper);
  if (!scope) return;
  if (scope->restore) return scope->restore(td);
  const nb::object alive = succeeded && scope->source.is_valid() ? scope->source() : nb::none();
  if (alive.is_none()) return;
  const TensorDict source = as_container(alive);
  write_back(source, scope->undo(td, source));
}

}  // namespace tensorgrove::python
