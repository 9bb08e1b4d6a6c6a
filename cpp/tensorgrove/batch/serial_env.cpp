#include "tensorgrove/batch/serial_env.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>

#include "tensorgrove/parallel/thread_pool.h"

namespace tensorgrove {
namespace {

class SerialExecutor : public batch::Executor {
 public:
  SerialExecutor(c10::ArrayRef<Ref<Env>> envs, std::span<EnvSpecs> specs) : Executor(specs) {
    for (size_t at = 0; at < envs.size(); ++at) {
      blocks.push_back(memory_.emplace_back(layouts[at].size).data());
      members_.emplace_back(envs[at], layouts[at], blocks[at], at, batch::TensorFilter::Plain);
    }
  }

  bool is_local() const override { return true; }

  void run(std::span<batch::Payload> payloads) override {
    for (size_t at = 0; at < members_.size(); ++at) members_[at].run(payloads[at]);
  }

  void visit(Visitor visitor) const override {
    for (const batch::SubEnv& member : members_) member.env()->visit_as_child(visitor);
  }

 protected:
  std::vector<batch::SubEnv> members_;

 private:
  std::vector<std::vector<std::byte>> memory_;
};

/// Begins each member's step, runs their jobs on threads, and then finishes each step.
class ThreadedExecutor final : public SerialExecutor {
 public:
  ThreadedExecutor(c10::ArrayRef<Ref<Env>> envs, std::span<EnvSpecs> specs, BatchThreads threads)
      : SerialExecutor(envs, specs), threads_(std::move(threads)), pool_(threads_.count) {}

  void run(std::span<batch::Payload> payloads) override {
    const auto cleanup = c10::make_scope_exit([&] {
      for (const auto& job : jobs_) job->abandon();
      jobs_.clear();
      states_.clear();
    });
    for (size_t at = 0; at < members_.size(); ++at) {
      auto job = members_[at].begin_step(payloads[at]);
      if (!job) continue;
      if (states_.insert(job->state()).second) {
        jobs_.push_back(std::move(job));
      } else {
        job->abandon();
      }
    }
    if (jobs_.empty()) return SerialExecutor::run(payloads);
    // Once the jobs have run, each member must finish its step even if another one fails.
    std::exception_ptr first_error;
    const auto attempt = [&](const auto& work) {
      try {
        work();
      } catch (...) {
        if (!first_error) first_error = std::current_exception();
      }
    };
    attempt([&] { threads_.around([&] { run_jobs(); }); });
    for (size_t at = 0; at < members_.size(); ++at)
      attempt([&] { members_[at].run(payloads[at]); });
    if (first_error) std::rethrow_exception(first_error);
  }

 private:
  /// Each thread starts on the same share of the jobs every time, since their state is in its
  /// cache. It then takes what is left of the other shares, from the end.
  void run_jobs() {
    const size_t count = jobs_.size();
    const size_t shares = std::min(pool_.size(), count);
    std::vector<std::atomic<bool>> is_taken(count);
    const auto take = [&](size_t at) {
      if (!is_taken[at].exchange(true)) jobs_[at]->run();
    };
    pool_.run(shares, [&](size_t share) {
      for (size_t at = share * count / shares; at < (share + 1) * count / shares; ++at) take(at);
      for (size_t at = count; at-- > 0;) take(at);
    });
  }

  BatchThreads threads_;
  parallel::ThreadPool pool_;
  std::vector<std::shared_ptr<batch::StepJob>> jobs_;
  ska::flat_hash_set<const void*> states_;
};

}  // namespace

void attach_serially(BatchedEnv& env, c10::ArrayRef<Ref<Env>> members,
                     std::optional<at::Device> device, std::optional<BatchThreads> threads) {
  if (threads && threads->count == 0) fail(ErrorKind::Value, "a batch needs at least one thread");
  batch::check_distinct(members);
  std::vector<EnvSpecs> specs;
  for (const Ref<Env>& member : members) {
    member->specs().complete();
    specs.push_back(member->specs().copy());
  }
  env.attach(threads ? std::make_shared<ThreadedExecutor>(members, specs, *std::move(threads))
                     : std::make_shared<SerialExecutor>(members, specs),
             specs, device);
  env.checks.allow_done_after_reset = members.front()->checks.allow_done_after_reset;
}

SerialEnv::SerialEnv(std::vector<Ref<Env>> members, std::optional<at::Device> device)
    : members_(std::move(members)) {
  attach_serially(*this, members_, device);
}

uint64_t SerialEnv::set_seed(uint64_t seed) {
  for (const Ref<Env>& member : members_) seed = member->set_seed(seed);
  return seed;
}

void SerialEnv::close() {
  BatchedEnv::close();
  for (const Ref<Env>& member : members_) member->close();
}

}  // namespace tensorgrove
