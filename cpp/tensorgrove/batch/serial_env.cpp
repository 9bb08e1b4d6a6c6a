#include "tensorgrove/batch/serial_env.h"

namespace tensorgrove {
namespace {

class LocalCrew final : public batch::Crew {
 public:
  LocalCrew(c10::ArrayRef<Ref<Env>> envs, std::span<EnvSpecs> specs) : Crew(specs) {
    for (size_t at = 0; at < envs.size(); ++at) {
      frames.push_back(memory_.emplace_back(layouts[at].size).data());
      members_.emplace_back(envs[at], layouts[at], frames[at], at, batch::Taking::Plain);
    }
  }

  bool is_local() const override { return true; }

  void run(std::span<batch::Errand> errands) override {
    for (size_t at = 0; at < members_.size(); ++at) members_[at].run(errands[at]);
  }

  void visit(Visitor visitor) const override {
    for (const batch::Member& member : members_) member.env()->visit_as_child(visitor);
  }

 private:
  std::vector<std::vector<std::byte>> memory_;
  std::vector<batch::Member> members_;
};

}  // namespace

void employ_locally(BatchedEnv& env, c10::ArrayRef<Ref<Env>> members,
                    std::optional<at::Device> device) {
  batch::check_distinct(members);
  std::vector<EnvSpecs> specs;
  for (const Ref<Env>& member : members) {
    member->specs().complete();
    specs.push_back(member->specs().copy());
  }
  env.employ(std::make_shared<LocalCrew>(members, specs), specs, device);
  env.checks.allow_done_after_reset = members.front()->checks.allow_done_after_reset;
}

SerialEnv::SerialEnv(std::vector<Ref<Env>> members, std::optional<at::Device> device)
    : members_(std::move(members)) {
  employ_locally(*this, members_, device);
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
