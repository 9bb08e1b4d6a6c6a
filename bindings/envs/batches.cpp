#include "envs/adapters/mujoco_step.h"
#include "envs/bind.h"
#include "envs/python_env.h"
#include "specs/spec_types.h"
#include "tensorgrove/batch/message_executor.h"
#include "tensorgrove/batch/serial_env.h"
#include "tensorgrove/batch/shared_memory_executor.h"
#include "tensorgrove/env/in_use.h"

namespace tensorgrove::python {
namespace {

using batch::Payload;
using batch::StepMessage;
using Device = std::optional<at::Device>;

bool wait_without_gil(parallel::Channel& channel) {
  const nb::gil_scoped_release released;
  return channel.wait(std::chrono::milliseconds(100));
}

nb::tuple to_tuple(const Payload& payload) {
  return nb::make_tuple(to_python(payload.extras), to_python(payload.arguments));
}

Payload as_payload(nb::handle parts) {
  return {.extras = load<std::optional<TensorDict>>(parts[0]).value_or(TensorDict()),
          .arguments = as_object(parts[1])};
}

nb::tuple to_tuple(const StepMessage& message) {
  return nb::make_tuple(message.member, nb::bytes(message.contents.data(), message.contents.size()),
                        to_tuple(message.payload));
}

StepMessage as_message(nb::handle parts) {
  const auto contents = nb::cast<nb::bytes>(parts[1]);
  return {.member = load<size_t>(parts[0]),
          .contents = {contents.c_str(), contents.size()},
          .payload = as_payload(nb::object(parts[2]))};
}

nb::list to_list(std::span<const Payload> payloads) {
  nb::list list;
  for (const Payload& payload : payloads) list.append(to_tuple(payload));
  return list;
}

void from_list(nb::handle list, std::span<Payload> payloads) {
  for (size_t at = 0; at < payloads.size(); ++at) payloads[at] = as_payload(nb::object(list[at]));
}

/// A picklable description of an environment's specs, which a worker sends to its parent.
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
class ProcessExecutor final : public batch::SharedMemoryExecutor {
 public:
  ProcessExecutor(std::span<EnvSpecs> specs, size_t per_worker, c10::ArrayRef<int> files,
                  bool spins, nb::object pool)
      : SharedMemoryExecutor(specs, per_worker, files, spins, wait_without_gil),
        pool_(std::move(pool)) {}

  /// Sends each worker its request, and returns their answers.
  nb::list ask(const nb::dict& requests) {
    const InUse in_use(is_in_use);
    drain();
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
    // Pickled first: that may fail, and a notified worker would wait for the message forever.
    const nb::object message = pool_.attr("write")(request);
    notify_message(worker);
    pool_.attr("send")(worker, message);
  }

  void send(size_t worker, std::span<const Payload> payloads) override {
    post(worker, to_list(payloads));
  }
  void receive(size_t worker, std::span<Payload> payloads) override {
    from_list(pool_.attr("receive")(worker), payloads);
  }
  void discard(size_t worker) override { pool_.attr("read")(worker); }
  void check_workers() override { pool_.attr("check")(); }

  nb::object pool_;
};

/// `pool` is an `ActorPool`, which has Ray carry the messages.
class ActorExecutor final : public batch::MessageExecutor {
 public:
  ActorExecutor(std::span<EnvSpecs> specs, nb::object pool)
      : MessageExecutor(specs), pool_(std::move(pool)) {}

  void visit(Visitor visitor) const override { visitor(pool_.ptr()); }

 private:
  std::vector<StepMessage> deliver(std::span<const StepMessage> requests) override {
    nb::dict by_member;
    for (const StepMessage& request : requests)
      by_member[nb::int_(request.member)] = to_tuple(request);
    std::vector<StepMessage> answers;
    for (const nb::handle answer : nb::list(pool_.attr("deliver")(by_member)))
      answers.push_back(as_message(answer));
    return answers;
  }

  nb::object pool_;
};

class PyBatchedEnv final : public PyEnv<BatchedEnv> {
 public:
  void attach_workers(const nb::list& descriptions, size_t per_worker,
                      const std::vector<int>& files, bool spins, nb::object pool, Device device) {
    workers_ = attach_new<ProcessExecutor>(descriptions, device, per_worker, files, spins,
                                           std::move(pool));
  }

  void attach_actors(const nb::list& descriptions, nb::object pool, Device device) {
    attach_new<ActorExecutor>(descriptions, device, std::move(pool));
  }

  Any ask(const nb::dict& requests) const {
    const auto executor = workers_.lock();
    if (!executor || is_closed) fail(ErrorKind::Runtime, "the environment is closed");
    return {executor->ask(requests)};
  }

  TensorDict own_reset(const TensorDict& input, const ResetOptions& options) override {
    if (is_closed) hooks().self().attr("_reopen")();
    return PyEnv::own_reset(input, options);
  }

 private:
  template <class Executor, class... Arguments>
  std::shared_ptr<Executor> attach_new(const nb::list& descriptions, Device device,
                                       Arguments&&... arguments) {
    std::vector<EnvSpecs> members;
    for (const nb::handle description : descriptions)
      members.push_back(described_specs(description));
    auto executor = std::make_shared<Executor>(members, std::forward<Arguments>(arguments)...);
    attach(executor, members, device);
    checks.allow_done_after_reset = is_true(descriptions[0][3]);
    return executor;
  }

  Object arguments_for(size_t member, const Object& arguments) override {
    return as_object(hooks().self().attr("_reset_arguments")(member, to_python(arguments)));
  }

  std::weak_ptr<ProcessExecutor> workers_;
};

void bind_shared_memory_worker(nb::module_& module) {
  using batch::SharedMemoryWorker;
  nb::class_<SharedMemoryWorker>(module, "SharedMemoryWorker", "A worker's side of a ParallelEnv.",
                                 nb::is_final())
      .def(
          "__init__",
          [](SharedMemoryWorker* self, const std::vector<Ref<Env>>& envs, size_t first, int file,
             bool spins) {
            new (self) SharedMemoryWorker(envs, first, file, spins, wait_without_gil);
          },
          "envs"_a, "first"_a, "file"_a, "spins"_a)
      .def("serve",
           [](SharedMemoryWorker& self) {
             const auto payloads = self.serve();
             return Any{payloads ? nb::object(to_list(*payloads)) : nb::none()};
           })
      .def(
          "run",
          [](SharedMemoryWorker& self, const nb::list& list) {
            std::vector<Payload> payloads(self.size());
            from_list(list, payloads);
            self.run(payloads);
            return Any{to_list(payloads)};
          },
          "payloads"_a)
      .def("notify_message", &SharedMemoryWorker::notify_message)
      .def_prop_ro("latest", &SharedMemoryWorker::latest);
  module.def("describe_env", &describe_env, "env"_a);
  module.def("exit_on_hangup", &parallel::exit_on_hangup, "socket"_a);
}

void bind_message_worker(nb::module_& module) {
  using batch::MessageWorker;
  nb::class_<MessageWorker>(module, "MessageWorker", "An environment's side of a batch on Ray.",
                            nb::is_final())
      .def(nb::init<const Ref<Env>&, size_t>(), "env"_a, "number"_a)
      .def(
          "answer",
          [](MessageWorker& self, nb::handle message) {
            return Any{to_tuple(self.answer(as_message(message)))};
          },
          "message"_a);
  module.def(
      "check_distinct", [](const std::vector<Ref<Env>>& envs) { batch::check_distinct(envs); },
      "envs"_a);
}

}  // namespace

void bind_batches(nb::module_& module) {
  using Self = const Ref<PyBatchedEnv>&;
  env_subtype<PyBatchedEnv>(module, "BatchBase", "The compiled methods of batches.")
      .def(
          "_attach",
          [](Self self, const std::vector<Ref<Env>>& members, Device device, size_t threads) {
            if (std::ranges::count(members, Ref<Env>(self)) > 0)
              fail(ErrorKind::Value, "a batch cannot be its own member");
            const BatchThreads pool{.count = threads, .around = call_without_gil};
            attach_serially(*self, members, device,
                            threads > 0 ? std::optional(pool) : std::nullopt);
          },
          "members"_a, "device"_a.none(), "threads"_a = 0)
      .def(
          "_attach_workers",
          [](Self self, const nb::list& descriptions, size_t per_worker,
             const std::vector<int>& files, bool spins, nb::object pool, Device device) {
            self->attach_workers(descriptions, per_worker, files, spins, std::move(pool), device);
          },
          "descriptions"_a, "envs_per_worker"_a, "files"_a, "spins"_a, "pool"_a, "device"_a.none())
      .def(
          "_attach_actors",
          [](Self self, const nb::list& descriptions, nb::object pool, Device device) {
            self->attach_actors(descriptions, std::move(pool), device);
          },
          "descriptions"_a, "pool"_a, "device"_a.none())
      .def(
          "_ask", [](Self self, const nb::dict& requests) { return self->ask(requests); },
          "requests"_a)
      .def("_detach", [](Self self) { self->close(); });
  bind_shared_memory_worker(module);
  bind_message_worker(module);
}

}  // namespace tensorgrove::python
