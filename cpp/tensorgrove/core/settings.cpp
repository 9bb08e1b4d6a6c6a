#include "tensorgrove/core/settings.h"

namespace tensorgrove {

Settings settings;

}  // namespace tensorgrove
