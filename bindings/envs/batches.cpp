#include "envs/bind.h"
#include "envs/python_env.h"
#include "specs/spec_types.h"
#include "tensorgrove/batch/parcels.h"
#include "tensorgrove/batch/serial_env.h"
#include "tensorgrove/batch/workers.h"
#include "tensorgrove/env/in_use.h"

namespace tensorgrove::python {
namespace {

using batch::Errand;
using batch::Parcel;
using Device = std::optional<at::Device>;

bool wait_without_gil(parallel::Channel& channel) {
  const nb::gil_scoped_release released;
  return channel.wait(std::chrono::milliseconds(100));
}

nb::tuple to_tuple(const Errand& errand) {
  return nb::make_tuple(to_python(errand.rest), to_python(errand.arguments));
}

Errand as_errand(nb::handle parts) {
  return {.rest = load<std::optional<TensorDict>>(parts[0]).value_or(TensorDict()),
          .arguments = as_object(parts[1])};
}

nb::tuple to_tuple(const Parcel& parcel) {
  return nb::make_tuple(parcel.member, nb::bytes(parcel.contents.data(), parcel.contents.size()),
                        to_tuple(parcel.errand));
}

Parcel as_parcel(nb::handle parts) {
  const auto contents = nb::cast<nb::bytes>(parts[1]);
  return {.member = load<size_t>(parts[0]),
          .contents = {contents.c_str(), contents.size()},
          .errand = as_errand(nb::object(parts[2]))};
}

nb::list to_list(std::span<const Errand> errands) {
  nb::list list;
  for (const Errand& errand : errands) list.append(to_tuple(errand));
  return list;
}

void from_list(nb::handle list, std::span<Errand> errands) {
  for (size_t at = 0; at < errands.size(); ++at) errands[at] = as_errand(nb::object(list[at]));
}

/// What a worker tells of an environment, and the specs that its parent makes of that.
Any describe_env(const Ref<Env>& env) {
  EnvSpecs& specs = env->specs();
  specs.complete();
  nb::list maskings;
  for (const auto& [action, mask] : specs.maskings)
    maskings.append(nb::make_tuple(to_python(action), to_python(mask)));
  return {nb::make_tuple(wrap_spec(specs.input()), wrap_spec(specs.output()), maskings,
                         env->checks.allow_done_after_reset)};
}

EnvSpecs described_specs(nb::handle description) {
  const auto input = load<Ref<Composite>>(description[0]);
  EnvSpecs specs = EnvSpecs::exact(input->shape(), input->device());
  specs.set_all(*input);
  specs.set_all(*load<Ref<Composite>>(description[1]));
  for (const nb::handle masking : nb::object(description[2]))
    specs.maskings.push_back({as_path(masking[0]), as_path(masking[1])});
  return specs;
}

/// `pool` is a `WorkerPool`, which has the processes and their sockets.
class PoolCrew final : public batch::RemoteCrew {
 public:
  PoolCrew(std::span<EnvSpecs> specs, size_t per_worker, c10::ArrayRef<int> files, bool spins,
           nb::object pool)
      : RemoteCrew(specs, per_worker, files, spins, wait_without_gil), pool_(std::move(pool)) {}

  /// Sends each worker its request, and returns their answers.
  nb::list ask(const nb::dict& requests) {
    const InUse in_use(is_in_use);
    settle();
    for (const auto& [worker, request] : requests) post(load<size_t>(worker), request);
    nb::list answers;
    for (const auto& request : requests) {
      await(load<size_t>(request.first));
      answers.append(pool_.attr("receive")(request.first));
    }
    return answers;
  }

  void visit(Visitor visitor) const override { visitor(pool_.ptr()); }

 private:
  void post(size_t worker, nb::handle request) {
    // Written first, since that may fail, and a worker waits for what was announced.
    const nb::object letter = pool_.attr("write")(request);
    announce(worker);
    pool_.attr("send")(worker, letter);
  }

  void send(size_t worker, std::span<const Errand> errands) override {
    post(worker, to_list(errands));
  }
  void receive(size_t worker, std::span<Errand> errands) override {
    from_list(pool_.attr("receive")(worker), errands);
  }
  void discard(size_t worker) override { pool_.attr("read")(worker); }
  void check_workers() override { pool_.attr("check")(); }

  nb::object pool_;
};

/// `pool` is an `ActorPool`, which has Ray carry the parcels.
class ActorCrew final : public batch::DistantCrew {
 public:
  ActorCrew(std::span<EnvSpecs> specs, nb::object pool)
      : DistantCrew(specs), pool_(std::move(pool)) {}

  void visit(Visitor visitor) const override { visitor(pool_.ptr()); }

 private:
  std::vector<Parcel> deliver(std::span<const Parcel> requests) override {
    nb::dict by_member;
    for (const Parcel& request : requests) by_member[nb::int_(request.member)] = to_tuple(request);
    std::vector<Parcel> answers;
    for (const nb::handle answer : nb::list(pool_.attr("deliver")(by_member)))
      answers.push_back(as_parcel(answer));
    return answers;
  }

  nb::object pool_;
};

class BatchEngine final : public Engine<BatchedEnv> {
 public:
  void employ_workers(const nb::list& descriptions, size_t per_worker,
                      const std::vector<int>& files, bool spins, nb::object pool, Device device) {
    workers_ = hire<PoolCrew>(descriptions, device, per_worker, files, spins, std::move(pool));
  }

  void employ_actors(const nb::list& descriptions, nb::object pool, Device device) {
    hire<ActorCrew>(descriptions, device, std::move(pool));
  }

  Any ask(const nb::dict& requests) const {
    const auto crew = workers_.lock();
    if (!crew || is_closed) fail(ErrorKind::Runtime, "the environment is closed");
    return {crew->ask(requests)};
  }

  TensorDict own_reset(const TensorDict& input, const ResetOptions& options) override {
    if (is_closed) shell().self().attr("_reopen")();
    return Engine::own_reset(input, options);
  }

 private:
  template <class Crew, class... Arguments>
  std::shared_ptr<Crew> hire(const nb::list& descriptions, Device device,
                             Arguments&&... arguments) {
    std::vector<EnvSpecs> members;
    for (const nb::handle description : descriptions)
      members.push_back(described_specs(description));
    auto crew = std::make_shared<Crew>(members, std::forward<Arguments>(arguments)...);
    employ(crew, members, device);
    checks.allow_done_after_reset = is_true(descriptions[0][3]);
    return crew;
  }

  Object arguments_for(size_t member, const Object& arguments) override {
    return as_object(shell().self().attr("_reset_arguments")(member, to_python(arguments)));
  }

  std::weak_ptr<PoolCrew> workers_;
};

void bind_station(nb::module_& module) {
  using batch::Station;
  nb::class_<Station>(module, "Station", "A worker's side of a ParallelEnv.", nb::is_final())
      .def(
          "__init__",
          [](Station* self, const std::vector<Ref<Env>>& envs, size_t first, int file, bool spins) {
            new (self) Station(envs, first, file, spins, wait_without_gil);
          },
          "envs"_a, "first"_a, "file"_a, "spins"_a)
      .def("serve",
           [](Station& self) {
             const auto errands = self.serve();
             return Any{errands ? nb::object(to_list(*errands)) : nb::none()};
           })
      .def(
          "run",
          [](Station& self, const nb::list& list) {
            std::vector<Errand> errands(self.size());
            from_list(list, errands);
            self.run(errands);
            return Any{to_list(errands)};
          },
          "errands"_a)
      .def("announce", &Station::announce)
      .def_prop_ro("latest", &Station::latest);
  module.def("describe_env", &describe_env, "env"_a);
  module.def("exit_on_hangup", &parallel::exit_on_hangup, "socket"_a);
}

void bind_correspondent(nb::module_& module) {
  using batch::Correspondent;
  nb::class_<Correspondent>(module, "Correspondent", "An environment's side of a batch on Ray.",
                            nb::is_final())
      .def(nb::init<const Ref<Env>&, size_t>(), "env"_a, "number"_a)
      .def(
          "answer",
          [](Correspondent& self, nb::handle parcel) {
            return Any{to_tuple(self.answer(as_parcel(parcel)))};
          },
          "parcel"_a);
  module.def(
      "check_distinct", [](const std::vector<Ref<Env>>& envs) { batch::check_distinct(envs); },
      "envs"_a);
}

}  // namespace

void bind_batches(nb::module_& module) {
  using Self = const Ref<BatchEngine>&;
  engine_type<BatchEngine>(module, "BatchBase",
                           "The compiled methods of SerialEnv and ParallelEnv.")
      .def(
          "_employ",
          [](Self self, const std::vector<Ref<Env>>& members, Device device) {
            if (std::ranges::count(members, Ref<Env>(self)) > 0)
              fail(ErrorKind::Value, "a batch cannot be its own member");
            employ_locally(*self, members, device);
          },
          "members"_a, "device"_a.none())
      .def(
          "_employ_workers",
          [](Self self, const nb::list& descriptions, size_t per_worker,
             const std::vector<int>& files, bool spins, nb::object pool, Device device) {
            self->employ_workers(descriptions, per_worker, files, spins, std::move(pool), device);
          },
          "descriptions"_a, "envs_per_worker"_a, "files"_a, "spins"_a, "pool"_a, "device"_a.none())
      .def(
          "_employ_actors",
          [](Self self, const nb::list& descriptions, nb::object pool, Device device) {
            self->employ_actors(descriptions, std::move(pool), device);
          },
          "descriptions"_a, "pool"_a, "device"_a.none())
      .def(
          "_ask", [](Self self, const nb::dict& requests) { return self->ask(requests); },
          "requests"_a)
      .def("_dismiss", [](Self self) { self->close(); });
  bind_station(module);
  bind_correspondent(module);
}

}  // namespace tensorgrove::python
