#pragma once

#include "capture/snapshot.h"
#include "envs/python_env.h"
#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::python {

/// A compiled transform. Its Python class makes a new one whenever a setting changes.
struct Stage {
  void visit(Visitor visitor) const {
    transform->visit(visitor);
    settings.visit(visitor);
  }

  TransformPtr transform;
  /// The settings that can change in place.
  Snapshot settings;
};

/// A Python transform that a compiled one calls. Its environment keeps it alive, and a strong
/// reference here would hide a cycle from the collector.
class WeakTransform {
 public:
  explicit WeakTransform(nb::handle transform) : transform_(transform) {}

  nb::object method(nb::handle name) const {
    const nb::object transform = transform_();
    if (transform.is_none())
      fail(ErrorKind::Runtime, "a transform was removed while its environment was using it");
    return transform.attr(name);
  }

 private:
  nb::weakref transform_;
};

}  // namespace tensorgrove::python
