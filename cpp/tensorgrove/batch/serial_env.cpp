#include "tensorgrove/batch/serial_env.h"

namespace tensorgrove {
namespace {

class SerialExecutor final : public batch::Executor {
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

 private:
  std::vector<std::vector<std::byte>> memory_;
  std::vector<batch::SubEnv> members_;
};

}  // namespace

void attach_serially(BatchedEnv& env, c10::ArrayRef<Ref<Env>> members,
                     std::optional<at::Device> device) {
  batch::check_distinct(members);
  std::vector<EnvSpecs> specs;
  for (const Ref<Env>& member : members) {
    member->specs().complete();
    specs.push_back(member->specs().copy());
  }
  env.attach(std::make_shared<SerialExecutor>(members, specs), specs, device);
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
