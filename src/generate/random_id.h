#pragma once

#include <string>

namespace moesaic {

// 32 hexadecimal digits.
std::string random_id();

}  // namespace moesaic
