#include "text/regular/formats.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <chrono>

#include "core/threads/work_guard.h"
#include "text/regular/samples.h"

namespace moesaic {
namespace {

TEST(Formats, DatesAreThoseOfTheCalendar) {
  const Automaton& dates = strings_of_format("date")->strings;
  const auto expect_agreement = [&](int year, unsigned month, unsigned day) {
    const std::string text = fmt::format("{:04}-{:02}-{:02}", year, month, day);
    EXPECT_EQ(dates.matches(text), year > 0 && (std::chrono::year(year) / month / day).ok()) << text;
  };
  for (int year = 0; year <= 9999; ++year) expect_agreement(year, 2, 29);
  for (const int year : {0, 1, 2023, 2024})
    for (unsigned month = 0; month <= 13; ++month)
      for (unsigned day = 0; day <= 32; ++day) expect_agreement(year, month, day);
}

TEST(Formats, AddressesAreThoseThatTheCLibraryReads) {
  std::mt19937 random(4);
  for (const int family : {AF_INET, AF_INET6}) {
    const Automaton& addresses = strings_of_format(family == AF_INET ? "ipv4" : "ipv6")->strings;
    int valid = 0;
    for (int round = 0; round < 10'000; ++round) {
      std::string text;
      for (unsigned parts = family == AF_INET ? 2 + random() % 3 : random() % 9; parts > 0; --parts) {
        text += family == AF_INET
                    ? std::to_string(random() % 300) + "."
                    : pick(random, {"0:", "1:", "aB:", "fff:", "0db8:", "ffff:", "2:", ":", "::", "12345:"});
      }
      text += pick(random, {"", "1", "01", "255", "ffff", "1.2.3.4", "1.2.3.256"});
      in6_addr address;
      valid += addresses.matches(text);
      ASSERT_EQ(addresses.matches(text), inet_pton(family, text.c_str(), &address) == 1) << text;
    }
    EXPECT_GT(valid, 250);
  }
}

TEST(Formats, TakeOrdinaryValuesAndNoInvalidOnes) {
  struct Example {
    std::string name;
    std::vector<std::string> valid;
    std::vector<std::string> invalid;
  };
  const std::string uuid = "123e4567-E89B-42d3-a456-426614174000";
  const std::vector<Example> examples = {
      {"time", {"23:59:59Z", "00:00:00.125-08:00"}, {"24:00:00Z", "12:00:60Z", "12:00:00", "12:00:00+24:00"}},
      {"date-time", {"2024-02-29T12:00:00Z"}, {"2023-02-29T12:00:00Z", "2024-02-29 12:00:00Z"}},
      {"duration", {"P1Y2D", "PT1H30.5S", "P3W"}, {"P", "PT", "P1DT", "P1D2Y", "P1Y1W", "P1S"}},
      {"email",
       {"o'hara+x.y@mail.example.com"},
       {"a@b", "a..b@c.de", "a@-b.de", "é@c.de", std::string(65, 'a') + "@c.de"}},
      {"idn-email", {"josé@münchen.de", "a@b.de"}, {"josé", "a b@c.de"}},
      {"hostname",
       {"localhost", "3com.Example.org", std::string(63, 'a')},
       {"", "a-", "a..b", "a_b", std::string(64, 'a')}},
      {"idn-hostname", {"Example.com", "例え.テスト", "пример.рф", "مثال.com"}, {"ab--c", "É.fr", "مثال.1"}},
      {"uri",
       {"https://u:p@[::1]:80/a%20b?q=/?#f", "urn:isbn:1", "file:///a"},
       {"/a", "a:b c", "a:%2", "a://b:c", "a:é"}},
      {"uri-reference", {"", "../a:b", "//host", "#f", "a:b"}, {"1:b", "a#b#c", "a\\b"}},
      {"iri", {"http://é.fr/路?ü"}, {"é:a", "/é"}},
      {"iri-reference", {"/é"}, {"é é"}},
      {"uri-template", {"/a/{id}{?q,list*,name:3}"}, {"{", "{}", "{a b}", "{a:0}"}},
      {"uuid", {uuid, "00000000-0000-0000-0000-000000000000"}, {uuid + "0", uuid.substr(1)}},
      {"uuid4", {uuid}, {"123e4567-e89b-42d3-c456-426614174000"}},
      {"uuid7", {"123e4567-e89b-72d3-a456-426614174000"}, {uuid}},
      {"json-pointer", {"", "/a~0/~1//"}, {"a", "/~2"}},
      {"relative-json-pointer", {"0", "10#", "2/a"}, {"", "01", "-1", "1a"}},
      {"regex",
       {"", R"(^(?:[A-Za-z0-9_.-]+|\d{2,16})*?\.(a(b|c))?$)", "[^/]{16,32}"},
       {"(", "a)", "[a", "[]", "[^]", "*", "a**", "^*", "[z-a]", R"([\w-a])", "a{3,2}", "a{80,9}", R"(\1)",
        R"(\q)"}},
  };
  for (const auto& [name, valid, invalid] : examples) {
    const Automaton& strings = strings_of_format(name)->strings;
    for (const std::string& text : valid) EXPECT_TRUE(strings.matches(text)) << name << ": " << text;
    for (const std::string& text : invalid) EXPECT_FALSE(strings.matches(text)) << name << ": " << text;
  }
  EXPECT_EQ(strings_of_format("hostname")->max_length, 253);
}

TEST(Formats, UnknownNamesAreAnnotations) {
  for (const char* name : {"", "binary", "int64", "uuid9", "Date"})
    EXPECT_EQ(strings_of_format(name), nullptr);
}

TEST(Formats, AGuardThatStopsTheFirstUseLeavesNothingHalfBuilt) {
  {
    const WorkGuard guard(std::chrono::hours(1), 4096);
    EXPECT_THROW(strings_of_format("uuid5"), Error);
  }
  const Format* format = strings_of_format("uuid5");
  EXPECT_TRUE(format->strings.matches("123e4567-e89b-52d3-a456-426614174000"));
  EXPECT_EQ(strings_of_format("uuid5"), format);
}

}  // namespace
}  // namespace moesaic
