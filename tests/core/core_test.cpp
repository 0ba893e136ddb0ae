#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/float_type.h"
#include "core/io/files.h"
#include "core/io/mapped_file.h"
#include "core/json.h"
#include "core/machine.h"
#include "core/memory/allocation.h"
#include "core/text.h"
#include "core/threads/thread_pool.h"
#include "core/threads/tree_barrier.h"
#include "support/paths.h"

namespace moesaic {
namespace {

using testing::HasSubstr;

auto fails_with(const std::string& words) { return testing::ThrowsMessage<Error>(HasSubstr(words)); }

float widen(FloatType type, std::uint16_t code) {
  return load_float(type, reinterpret_cast<std::byte*>(&code));
}

std::uint16_t narrow(FloatType type, float value) {
  std::uint16_t code = 0;
  store_float(type, value, reinterpret_cast<std::byte*>(&code));
  return code;
}

TEST(FloatType, KnownCodes) {
  EXPECT_EQ(widen(FloatType::Bf16, 0xC049), -3.140625F);
  EXPECT_EQ(widen(FloatType::F16, 0x3C00), 1);
  EXPECT_EQ(widen(FloatType::F16, 0x7BFF), 65504);
  EXPECT_EQ(widen(FloatType::F16, 0x0001), 0x1p-24F);
}

TEST(FloatType, RoundsToNearestAndTiesToEvenBetweenEveryTwoCodes) {
  for (const FloatType type : {FloatType::Bf16, FloatType::F16}) {
    for (std::uint16_t code = 0; std::isfinite(widen(type, code + 1)); ++code) {
      const float low = widen(type, code);
      const float middle = low + (widen(type, code + 1) - low) / 2;
      ASSERT_EQ(narrow(type, low), code);
      ASSERT_EQ(narrow(type, -low), code | 0x8000);
      ASSERT_EQ(narrow(type, std::nextafter(middle, 0.0F)), code);
      ASSERT_EQ(narrow(type, middle), code + code % 2);
      ASSERT_EQ(narrow(type, std::nextafter(middle, INFINITY)), code + 1);
    }
  }
}

TEST(FloatType, OverflowIsInfiniteAndNanStaysNan) {
  for (const FloatType type : {FloatType::Bf16, FloatType::F16}) {
    EXPECT_EQ(widen(type, narrow(type, std::numeric_limits<float>::max())), INFINITY);
    EXPECT_EQ(widen(type, narrow(type, -INFINITY)), -INFINITY);
    // Plain rounding would turn these into infinity and zero.
    for (const std::uint32_t nan : {0x7F800001U, 0xFFFFFFFFU}) {
      EXPECT_TRUE(std::isnan(widen(type, narrow(type, std::bit_cast<float>(nan)))));
    }
  }
}

TEST(FloatType, LoadsARunAtAnyAlignment) {
  const std::array values{1.5F, -0.25F, 96.0F};
  for (const FloatType type : {FloatType::F32, FloatType::Bf16, FloatType::F16}) {
    std::array<std::byte, 13> bytes{};
    for (std::size_t i = 0; i < values.size(); ++i)
      store_float(type, values[i], &bytes[1 + i * size_of(type)]);
    std::array<float, 3> loaded{};
    load_floats(type, &bytes[1], loaded.size(), loaded.data());
    EXPECT_EQ(loaded, values);
  }
}

TEST(ThreadPool, EveryThreadSeesAllWritesFromBeforeTheBarrier) {
  for (const int threads : {1, 2, this_machine().hardware_threads + 3}) {
    ThreadPool pool(threads);
    std::vector<int> rounds(threads);
    std::atomic<int> stale{0};
    pool.run([&](int thread) {
      for (int round = 1; round <= 200; ++round) {
        rounds[thread] = round;
        pool.barrier().arrive_and_wait(thread);
        stale += threads - static_cast<int>(std::ranges::count(rounds, round));
        pool.barrier().arrive_and_wait(thread);
      }
    });
    EXPECT_EQ(stale, 0);
    EXPECT_THAT(rounds, testing::Each(200));
  }
}

TEST(ThreadPool, WakesThreadsThatFellAsleep) {
  ThreadPool pool(3);
  std::atomic<int> finished{0};
  for (int late = 0; late < pool.size(); ++late) {
    pool.run([&](int thread) {
      if (thread == late) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      ++finished;
    });
    EXPECT_EQ(finished, 3 * (late + 1));
  }
}

TEST(ThreadPool, ForEachPassesOnAnExceptionAndThenVisitsEachIndexOnce) {
  ThreadPool pool(4);
  const auto refuse = [](std::size_t index, int /*thread*/) {
    if (index >= 7) fail("refused");
  };
  EXPECT_THAT([&] { pool.for_each(SIZE_MAX, refuse); }, fails_with("refused"));
  std::vector<int> visits(1000);
  pool.for_each(visits.size(), [&](std::size_t index, int /*thread*/) { ++visits[index]; });
  EXPECT_THAT(visits, testing::Each(1));
}

CgroupLimits limits_of(const std::string& memberships,
                       const std::vector<std::pair<std::string, std::string>>& settings) {
  const test::ScratchFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.write(name, text + "\n");
  };
  write("proc/self/cgroup", memberships);
  for (const auto& [name, text] : settings) write("sys/fs/cgroup/" + name, text);
  return read_cgroup_limits(root.path());
}

TEST(Cgroups, Version2TakesTheTightestOfAllAncestors) {
  const CgroupLimits limits = limits_of("0::/pod/app", {{"cpu.max", "max 100000"},
                                                        {"pod/cpu.max", "250000 100000"},
                                                        {"pod/app/cpu.max", "400000 100000"},
                                                        {"pod/memory.max", "9000000000"},
                                                        {"pod/app/memory.max", "5000000000"}});
  EXPECT_EQ(limits.cpus, 2.5);
  EXPECT_EQ(limits.memory_bytes, 5'000'000'000U);
}

TEST(Cgroups, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  const CgroupLimits limits =
      limits_of("5:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f", {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                                                  {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                                                  {"memory/memory.limit_in_bytes", "4096"}});
  EXPECT_EQ(limits.cpus, 0.5);
  EXPECT_EQ(limits.memory_bytes, 4096U);
}

TEST(Cgroups, UnlimitedSettingsAreNoLimits) {
  const CgroupLimits limits = limits_of("1:cpu:/\n0::/", {{"cpu.max", "max 100000"},
                                                          {"memory.max", "max"},
                                                          {"cpu/cpu.cfs_quota_us", "-1"},
                                                          {"cpu/cpu.cfs_period_us", "100000"}});
  EXPECT_FALSE(limits.cpus);
  EXPECT_FALSE(limits.memory_bytes);
}

std::string object_with(int keys, const std::string& value) {
  std::string text;
  for (int key = 0; key < keys; ++key) text += fmt::format("{}\"{}\":{}", key == 0 ? "{" : ",", key, value);
  return text + "}";
}

TEST(Printable, SpellsOutBothRangesOfControlsAndKeepsOtherText) {
  EXPECT_EQ(printable("\x1b[0m\x7f\t\n", "\n"), "\\x1b[0m\\x7f\\x09\n");
  EXPECT_EQ(printable("\u0080 \u009b \u009f"), "\\u0080 \\u009b \\u009f");
  // The second bytes of "Û" and "北" are 0x9B and 0x8C.
  EXPECT_EQ(printable("~\u00a0Û北🙂"), "~\u00a0Û北🙂");
}

TEST(Printable, AControlThatIsSplitBetweenCallsDoesNotJoinAgain) {
  EXPECT_EQ(printable("a\xc2") + printable("\x9bz"), "a\\xc2\\x9bz");
}

TEST(Json, LimitsNestingOutsideStrings) {
  const std::string deepest = std::string(kMaxJsonDepth, '[') + R"("\"[{")" + std::string(kMaxJsonDepth, ']');
  EXPECT_EQ(parse_json(deepest, "body").dump(), deepest);
  EXPECT_THAT([&] { parse_json("[" + deepest + "]", "body"); }, fails_with("body: JSON is nested"));
  EXPECT_THAT([&] { parse_sorted_json(R"({"\\":)" + deepest + "}", "body"); }, fails_with("nested"));
}

TEST(Json, LimitsTheKeysOfEachOrderedObjectInText) {
  EXPECT_EQ(parse_json(object_with(4096, R"({"a":":"})"), "body").size(), 4096U);
  const std::string wide = object_with(4097, "[]");
  EXPECT_THAT([&] { parse_json(wide, "body"); }, fails_with("body: an object has more than 4096 keys"));
  EXPECT_EQ(parse_sorted_json(wide, "body").size(), 4097U);
  EXPECT_EQ(read_json(test::ScratchFolder().write("wide.json", wide)).size(), 4097U);
}

TEST(Json, KeepsEveryKindOfValueAndTheLastOfARepeatedKey) {
  const std::string others = R"("a":[null,true,-1,18446744073709551615,0.5,"s",{},[]]})";
  EXPECT_EQ(parse_json(R"({"b":{"x":1},"c":2,"b":3,)" + others, "body").dump(), R"({"b":3,"c":2,)" + others);
}

TEST(Json, NamesUtf16ButAcceptsAUtf8ByteOrderMark) {
  EXPECT_THAT([] { parse_json("\xFF\xFE{", "config"); }, fails_with("config: the text is UTF-16"));
  EXPECT_THAT([] { parse_json("\xFE\xFF", "config"); }, fails_with("UTF-16"));
  EXPECT_EQ(parse_json("\xEF\xBB\xBF{\"b\":1,\"a\":2}", "config").dump(), R"({"b":1,"a":2})");
}

TEST(Json, SyntaxErrorsDoNotEchoTheInput) {
  for (const char* text : {"", "]]:", "[\"\xC0\"]", "{\"a\": \xC0}", "1e999"}) {
    EXPECT_THAT([&] { parse_json(text, "body"); },
                testing::AllOf(fails_with("body: invalid JSON"), testing::Not(fails_with("\xC0"))));
  }
}

TEST(Files, MapsAndCopiesTheSameBytes) {
  const test::ScratchFolder folder;
  const MappedFile file(folder.write("digits", "0123456789"));
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(file.data()), file.size()),
            read_file(file.path()));
  std::string part(3, ' ');
  file.read(7, part.size(), part.data());
  EXPECT_EQ(part, "789");
  EXPECT_THAT([&] { file.read(8, part.size(), part.data()); }, fails_with("digits: the file is truncated"));
}

TEST(Files, ErrorsNameThePathAndTheReason) {
  const test::ScratchFolder folder;
  EXPECT_THAT([&] { return MappedFile(folder.path() / "absent").size(); },
              fails_with("absent: No such file"));
  EXPECT_THAT([&] { return MappedFile(folder.write("bare", "")).size(); },
              fails_with("bare: the file is empty"));
  EXPECT_THAT([&] { return MappedFile(folder.path()).size(); }, fails_with("Is a directory"));
  EXPECT_THAT([&] { read_file(folder.path() / "absent"); }, fails_with("absent: No such file"));
}

TEST(Memory, ArenaBlocksAreAlignedZeroedAndApart) {
  Arena arena;
  for (const std::size_t bytes : {1, 65, 300 << 20, 64}) {
    std::byte* block = arena.allocate(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % kCacheLine, 0U);
    EXPECT_EQ(block[0] | block[bytes - 1], std::byte{0});
    block[0] = block[bytes - 1] = std::byte{1};
  }
}

}  // namespace
}  // namespace moesaic
