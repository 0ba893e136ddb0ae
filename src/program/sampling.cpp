#include "program/sampling.h"

#include "program/random_draw.h"

namespace moesaic {

double random_draw(std::uint64_t seed, std::int32_t position) { return seeded_draw(seed, position); }

}  // namespace moesaic
