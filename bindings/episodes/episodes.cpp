#include "episodes/bind.h"
#include "tensorgrove/episodes/split.h"
#include "tensorgrove/episodes/transitions.h"

namespace tensorgrove::python {
namespace {

using MaybePath = const std::optional<Path>&;

Any split(const TensorDict& steps, MaybePath done, MaybePath id) {
  EpisodeOrigin origin;
  Episodes episodes = split_episodes(steps, {.done = done, .id = id}, &origin);
  return {nb::make_tuple(std::move(episodes), origin.batch,
                         origin.order.defined() ? nb::cast(origin.order) : nb::none())};
}

TensorDict padded(const Episodes& self, nb::handle value, const Path& mask_key) {
  const std::optional<at::Scalar> number = as_number(value);
  if (!number) fail(ErrorKind::Type, "padded: the value must be a number, got ", type_of(value));
  return self.padded(*number, mask_key);
}

Episodes transitions(const TensorDict& steps, const std::optional<TensorDict>& states,
                     const Tensor& lengths, const Tensor& ids, bool ignores_early_flags,
                     bool drops_unobserved) {
  return to_transitions({.steps = steps,
                         .states = states.value_or(TensorDict()),
                         .lengths = lengths,
                         .ids = ids,
                         .ignores_early_flags = ignores_early_flags,
                         .unobserved = drops_unobserved ? Unobserved::Drop : Unobserved::Repeat});
}

}  // namespace

void bind_episodes(nb::module_& module) {
  nb::class_<Episodes>(module, "Episodes", "Steps end to end, and the offsets of their episodes.")
      .def(nb::init<TensorDict, const Tensor&>(), "steps"_a, "offsets"_a)
      .def_static("from_padded", &Episodes::from_padded, "padded"_a, "mask_key"_a)
      .def_static("from_jagged", &Episodes::from_jagged, "jagged"_a)
      .def("steps", [](const Episodes& self) { return self.steps(); })
      .def("size", &Episodes::size)
      .def("offsets", &Episodes::offsets)
      .def("lengths", &Episodes::lengths)
      .def("at", &Episodes::operator[], "position"_a)
      .def("take", &Episodes::take, "positions"_a)
      .def("padded", &padded, "value"_a.none(), "mask_key"_a)
      .def("jagged", &Episodes::jagged)
      .def("table", &Episodes::table);
  module
      .def(
          "episode_ids",
          [](const TensorDict& steps, MaybePath done, MaybePath id) {
            return episode_ids(steps, {.done = done, .id = id});
          },
          "steps"_a, "done"_a.none(), "id"_a.none())
      .def("split_episodes", &split, "steps"_a, "done"_a.none(), "id"_a.none(),
           "The episodes, and the batch and the order that `merge_episodes` takes.")
      .def(
          "merge_episodes",
          [](const TensorDict& flat, const TensorDict& batch, const std::optional<Tensor>& order) {
            return merge_episodes(flat, {.batch = batch, .order = order.value_or(Tensor())});
          },
          "flat"_a, "batch"_a, "order"_a.none())
      .def("to_transitions", &transitions, "steps"_a, "states"_a.none(), "lengths"_a, "ids"_a,
           nb::kw_only(), "ignores_early_flags"_a, "drops_unobserved"_a);
}

}  // namespace tensorgrove::python
