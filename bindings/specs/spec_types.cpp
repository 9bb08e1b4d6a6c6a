#include "specs/spec_types.h"

namespace tensorgrove::python {

Type spec_type;

Ref<Spec> as_spec(nb::handle object) {
  if (!spec_type.holds(object)) fail(ErrorKind::Type, "expected a spec, got ", type_of(object));
  Shared* target = as_wrapper(object).target;
  if (target == nullptr)
    fail(ErrorKind::Type, "this ", type_of(object),
         " has not been initialised: call super().__init__()");
  return Ref(static_cast<Spec*>(target));
}

nb::object wrap_spec(const Ref<Spec>& spec) {
  if (!spec) return nb::none();
  if (void* wrapper = spec->wrapper()) return nb::borrow(static_cast<PyObject*>(wrapper));
  return new_wrapper(registered_class(spec->class_name()), *Ref<Spec>(spec));
}

void initialise_spec(nb::handle self, const Ref<Spec>& spec) {
  if (!spec_type.holds(self) || as_wrapper(self).target != nullptr)
    fail(ErrorKind::Type, "a spec can be initialised only once");
  attach(self, *spec);
}

}  // namespace tensorgrove::python
