#include "tensorgrove/sims/mujoco_task.h"

#include <cmath>

namespace tensorgrove::mujoco {
namespace {

template <class Item>
const Item& item_of(const std::map<std::string, Item>& items, const std::string& key) {
  const auto found = items.find(key);
  if (found == items.end()) fail(ErrorKind::Key, "the task lacks ", key);
  return found->second;
}

}  // namespace

double TaskDescription::number(const std::string& key) const { return item_of(settings, key); }

Array TaskDescription::array(const std::string& key) const { return Array(item_of(arrays, key)); }

Function TaskDescription::function(const std::string& key) const { return item_of(functions, key); }

double scalar_square(double x) {
  // Volatile, or the compiler would turn the call into a product.
  const volatile double exponent = 2;
  return std::pow(x, exponent);
}

}  // namespace tensorgrove::mujoco
