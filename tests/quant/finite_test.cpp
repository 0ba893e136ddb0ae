#include "quant/finite.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <vector>

namespace moesaic {
namespace {

TEST(AllFinite, AgreesWithTheDecodedValueOfEveryCodeAtEveryPlace) {
  for (const Encoding encoding :
       {Encoding::F32, Encoding::Bf16, Encoding::F16, Encoding::E4M3, Encoding::E5M2}) {
    const std::size_t width = bytes_of(encoding, 1);
    const std::size_t count = 1100 / width;  // more than a chunk, and not a whole number of words
    std::vector<std::byte> elements(count * width);
    for (std::uint32_t leading = 0; leading < 1U << 10; ++leading) {
      const std::uint32_t code = leading << 22 >> (32 - bits_of(encoding));
      std::byte* const element = &elements[(count - 1 - leading * 7 % count) * width];
      std::memcpy(element, &code, width);
      float value = 0;
      decode_elements(encoding, element, 1, &value);
      ASSERT_EQ(all_finite(encoding, elements), std::isfinite(value)) << name_of(encoding) << " " << code;
      std::memset(element, 0, width);
    }
  }
}

}  // namespace
}  // namespace moesaic
