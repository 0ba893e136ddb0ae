#include "core/io/files.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "support/paths.h"

namespace moesaic {
namespace {

using namespace std::string_view_literals;

std::string read_as_text(std::string_view bytes, const TextFileOptions& options = {}) {
  return read_text_file(test::ScratchFolder().write("saved.txt", bytes), options);
}

void expect_refused_text(std::string_view bytes, const std::string& cause,
                         const TextFileOptions& options = {}) {
  EXPECT_THAT([&] { read_as_text(bytes, options); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("saved.txt: " + cause)));
}

TEST(TextFile, DropsTheMarkAndWritesEveryLineEndingAsLf) {
  EXPECT_EQ(read_as_text("\uFEFFé\r\n\r\nb\r\rc\n\r"), "é\n\nb\n\nc\n\n");
  EXPECT_EQ(read_as_text("no last newline"), "no last newline");
  EXPECT_EQ(read_as_text("\uFEFF"), "");
}

TEST(TextFile, KeepsANulWithinTheText) { EXPECT_EQ(read_as_text("ab\0c\0"sv), "ab\0c\0"sv); }

TEST(TextFile, NamesTheCauseOfARefusal) {
  expect_refused_text("\xFF\xFEx\0"sv, "the text is UTF-16");
  expect_refused_text("\0x\0y"sv, "the text is UTF-16");
  expect_refused_text("x\0y\0"sv, "the text is UTF-16");
  expect_refused_text("12345", "the file is over 4 bytes", {.max_bytes = 4});
  EXPECT_EQ(read_as_text("1234", {.max_bytes = 4}), "1234");
  // The bad byte takes every place in the words that are checked at once.
  for (std::size_t place = 0; place < 20; ++place) {
    expect_refused_text("é\r\n" + std::string(place, 'x') + "\xE9" + std::string(20 - place, 'x'),
                        "line 2 is not UTF-8");
  }
}

TEST(TextFile, ConvertsUtf16InEitherByteOrderWhereItIsAllowed) {
  constexpr TextFileOptions kYaml{.allows_utf16 = true};
  EXPECT_EQ(read_as_text("\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\0\xDE"sv, kYaml), "é\n😀");
  EXPECT_EQ(read_as_text("\xFE\xFF\0\xE9\xD8\x3D\xDE\0"sv, kYaml), "é😀");
  EXPECT_EQ(read_as_text("a\0\xE9\0"sv, kYaml), "aé");
  EXPECT_EQ(read_as_text("\0a\0\xE9"sv, kYaml), "aé");
  expect_refused_text("\xFF\xFE\0\0x\0\0\0"sv, "the text is UTF-32", kYaml);
  expect_refused_text("\xFF\xFE\x3D\xD8x\0"sv, "the file is not valid UTF-16", kYaml);
}

}  // namespace
}  // namespace moesaic
