#include "quant/kv_cache.h"

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

namespace moesaic {
namespace {

using testing::Each;
using testing::ElementsAre;

std::vector<float> cached(CacheType type, std::vector<float> values) {
  std::vector<std::byte> bytes(cached_vector_bytes(type, values.size()));
  encode_cached(type, values, bytes.data());
  decode_cached(type, bytes.data(), values);
  return values;
}

TEST(KvCache, TheLargestMagnitudeGetsTheLargestCodeAndTiesGoToEven) {
  EXPECT_THAT(cached(CacheType::Int8, {-254, 1, 3, 5.1F, 253}), ElementsAre(-254, 0, 4, 6, 252));
  EXPECT_THAT(cached(CacheType::E4M3, {-896, 34, 38, 0x1p-9F, 0x3p-9F}),
              ElementsAre(-896, 32, 40, 0, 0x1p-7F));
}

TEST(KvCache, ZerosStayZeroAndWhatIsNotFiniteSpoilsItsVector) {
  for (const CacheType type : {CacheType::Int8, CacheType::E4M3}) {
    EXPECT_THAT(cached(type, {0, 0}), Each(0));
    EXPECT_THAT(cached(type, {1e-40F, 0}), Each(0));
    EXPECT_THAT(cached(type, {1, NAN}), Each(testing::IsNan()));
    EXPECT_THAT(cached(type, {-INFINITY, 1}), Each(testing::IsNan()));
  }
}

}  // namespace
}  // namespace moesaic
