#include "core/io/file_watch.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "core/error.h"
#include "support/paths.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

class WatchedFile : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 1 << 18;

  // Timestamps may be as coarse as the scheduler's tick.
  static void let_the_clock_move() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }
  static auto names_the_file() { return testing::ThrowsMessage<Error>(testing::HasSubstr("/shard: ")); }

  void open_and_watch() {
    file = std::make_shared<const MappedFile>(path);
    EXPECT_EQ(file->data()[0], std::byte{'w'});
    watch.emplace(std::span(&file, 1));
    watch->check();
    let_the_clock_move();
  }

  void overwrite() const { std::fstream(path, std::ios::in | std::ios::out) << 'x'; }

  // The mapping keeps the file open for writing.
  std::unique_ptr<char, Unmap> map_for_writing() const {
    const int descriptor = open(path.c_str(), O_RDWR);
    void* start = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    return {static_cast<char*>(start), Unmap{kBytes}};
  }

  void expect_noticed() {
    EXPECT_THAT([&] { watch->check(); }, names_the_file());
    EXPECT_THAT([&] { watch->check(); }, names_the_file());
    EXPECT_TRUE(watch->has_failed());
  }

  const test::ScratchFolder folder;
  const fs::path path = folder.write("shard", std::string(kBytes, 'w'));
  const fs::file_time_type mtime = fs::last_write_time(path);
  std::shared_ptr<const MappedFile> file;
  std::optional<FileWatch> watch;
};

TEST_F(WatchedFile, AWriteIsNoticedThoughItsMtimeIsRestoredAndTheModeChanged) {
  open_and_watch();
  overwrite();
  fs::last_write_time(path, mtime);
  fs::permissions(path, fs::perms::owner_read);
  expect_noticed();
}

TEST_F(WatchedFile, AWriteThroughAMappingIsNoticedWhileThatStaysOpen) {
  open_and_watch();
  const auto mapping = map_for_writing();
  *mapping = 'x';
  const auto since_epoch = std::chrono::file_clock::to_sys(mtime).time_since_epoch();
  const timespec old{since_epoch / std::chrono::seconds(1), (since_epoch % std::chrono::seconds(1)).count()};
  const std::array both{old, old};  // setting both is an event of attributes, not of contents
  ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), both.data(), 0), 0);
  expect_noticed();
}

// On tmpfs the very first check fails.
TEST_F(WatchedFile, AWriteToAPageThatWasDirtyBeforehandIsNoticed) {
  const auto mapping = map_for_writing();
  *mapping = 'w';
  const auto watch_a_write = [&] {
    open_and_watch();
    *mapping = 'x';
    watch->check();
  };
  EXPECT_THAT(watch_a_write, names_the_file());
}

TEST_F(WatchedFile, GrowthIsNoticed) {
  open_and_watch();
  fs::resize_file(path, kBytes + 1);
  expect_noticed();
}

TEST_F(WatchedFile, ReadingPastATruncationGivesZerosAndIsNoticed) {
  open_and_watch();
  fs::resize_file(path, 1);
  EXPECT_EQ(file->data()[kBytes - 1], std::byte{0});
  expect_noticed();
}

TEST_F(WatchedFile, AnyOtherBusErrorStillEndsTheProcess) {
  open_and_watch();
  const auto mapping = map_for_writing();
  fs::resize_file(path, 0);
  EXPECT_DEATH(*static_cast<volatile char*>(mapping.get()) = 'x', "");
  EXPECT_DEATH(raise(SIGBUS), "");
}

TEST_F(WatchedFile, WhatLeavesTheBytesAloneIsNoChange) {
  open_and_watch();
  const fs::path other = folder.path() / "other";
  const auto then_check = [&] {
    EXPECT_NO_THROW(watch->check());
    let_the_clock_move();
  };
  fs::permissions(path, fs::perms::owner_read);
  then_check();
  fs::permissions(path, fs::perms::owner_read);
  then_check();
  fs::create_hard_link(path, other);
  then_check();
  fs::rename(folder.write("new", "x"), path);
  then_check();
  fs::rename(other, folder.path() / "third");
  then_check();
  fs::remove(folder.path() / "third");
  then_check();
  EXPECT_EQ(file->data()[kBytes - 1], std::byte{'w'});
}

TEST_F(WatchedFile, CopyingFailsAfterAWriteButNotAfterARename) {
  const MappedFile unmapped(path);
  char byte = 0;
  let_the_clock_move();
  overwrite();
  fs::last_write_time(path, mtime);
  EXPECT_THAT([&] { unmapped.read(0, 1, &byte); }, names_the_file());

  const MappedFile reopened(path);
  let_the_clock_move();
  fs::rename(path, folder.path() / "other");
  reopened.read(0, 1, &byte);
  EXPECT_EQ(byte, 'x');
  EXPECT_FALSE(reopened.is_mapped());
}

}  // namespace
}  // namespace moesaic
