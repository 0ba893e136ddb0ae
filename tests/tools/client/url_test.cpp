#include "tools/client/url.h"

#include <gtest/gtest.h>

namespace moesaic {
namespace {

TEST(WithoutSecrets, DropsTheUserThePasswordAndTheQuery) {
  for (const char* user : {"", "token@", "u:pw@", "u:p@w@", "u:p/w@", "u:p?w@", "u:p#w@", "u:/pw@"})
    EXPECT_EQ(without_secrets(std::string("https://") + user + "host:8000/a?key=1"), "https://host:8000/a")
        << user;
  EXPECT_EQ(without_secrets("htp://u:pw@[::1]"), "htp://[::1]");
}

TEST(WithoutSecrets, KeepsPaths) {
  for (const char* place : {"http://host/a@b", "http://host:80/a@b", "http://[::1]/a@b", "runs/a:b@c?.jsonl"})
    EXPECT_EQ(without_secrets(place), place);
}

}  // namespace
}  // namespace moesaic
