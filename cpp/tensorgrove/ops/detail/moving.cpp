#include "tensorgrove/ops/detail/moving.h"

#include "tensorgrove/leaf/transfers.h"

namespace tensorgrove {
namespace {

bool crosses(const Value& value, at::Device device) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    return device.is_cpu() ? is_on_accelerator(tensor) : tensor.is_cpu();
  }
  return value.is_node() && value.node()->kind() == Node::Kind::Dense &&
         value.node()->header.device != device &&
         std::ranges::any_of(value.node()->entries().values(),
                             [&](const Value& entry) { return crosses(entry, device); });
}

void plan(const char* op, leaf::Transfers& transfers, Entries& entries, at::Device device,
          const Trail& trail) {
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    if (!crosses(value, device)) return;
    if (value.is_tensor()) {
      value = leaf::naming_entry(op, here,
                                 [&] { return transfers.to(value.tensor(), {.device = device}); });
      return;
    }
    Entries inner = value.node()->entries();
    plan(op, transfers, inner, device, here);
    value = make_node(value.node()->header, std::move(inner));
  });
}

}  // namespace

void move_together(const char* op, Entries& entries, at::Device device, const Trail& trail) {
  if ((!device.is_cpu() && !is_accelerator(device)) ||
      std::ranges::none_of(entries.values(),
                           [&](const Value& value) { return crosses(value, device); }))
    return;
  leaf::Transfers transfers{leaf::Router()};
  plan(op, transfers, entries, device, trail);
  transfers.run();
}

}  // namespace tensorgrove
