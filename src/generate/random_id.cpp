#include "generate/random_id.h"

#include <fmt/core.h>

#include <random>

namespace moesaic {

std::string random_id() {
  thread_local std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace moesaic
