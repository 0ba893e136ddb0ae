#include "cluster/control/secret.h"

#include <sys/stat.h>

#include <barrier>
#include <cstdlib>
#include <fstream>
#include <set>

#include "support/cluster_helpers.h"

namespace moesaic::control {
namespace {

namespace fs = std::filesystem;

constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;

class SecretFile : public testing::Test {
 protected:
  SecretFile() {
    std::string pattern = testing::TempDir() + "secret-XXXXXX";
    folder = mkdtemp(pattern.data());
    file = folder / "secret";
  }
  ~SecretFile() override { fs::remove_all(folder); }

  void write(const std::string& text, fs::perms mode) const {
    std::ofstream(file) << text;
    fs::permissions(file, mode);
  }
  std::string heads_error() const {
    return error_of([&] { read_or_create_secret(file); });
  }

  fs::path folder, file;
};

TEST_F(SecretFile, HeadsThatRaceAllGetOnePrivateSecret) {
  constexpr std::size_t kHeads = 8;
  std::set<std::string> of_all_rounds;
  for (const char* round : {"a", "b", "c"}) {
    file = folder / round / "moesaic" / "secret";
    std::vector<std::string> secrets(kHeads);
    std::barrier start(kHeads);
    in_parallel(kHeads, [&](std::size_t head) {
      start.arrive_and_wait();
      secrets[head] = read_or_create_secret(file);
    });
    EXPECT_EQ(secrets, std::vector(kHeads, read_copied_secret(file).value()));
    EXPECT_EQ(secrets[0].size(), 64U);
    EXPECT_EQ(fs::status(file).permissions(), kPrivate);
    EXPECT_EQ(fs::status(file.parent_path()).permissions(), fs::perms::owner_all);
    EXPECT_EQ(std::distance(fs::directory_iterator(file.parent_path()), {}), 1);
    of_all_rounds.insert(secrets[0]);
  }
  EXPECT_EQ(of_all_rounds.size(), 3U);
}

TEST_F(SecretFile, ANodeCreatesNone) {
  EXPECT_FALSE(read_copied_secret(file));
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(SecretFile, AnEmptyOneIsRefused) {
  write(" \r\n", kPrivate);
  EXPECT_TRUE(contains(heads_error(), file.string() + " is empty"));
  EXPECT_TRUE(contains(error_of([&] { read_copied_secret(file); }), "is empty"));
}

TEST_F(SecretFile, OneThatOthersMayReadStopsAHeadAndIsMadePrivateByANode) {
  write("sesame\r\n", kPrivate | fs::perms::others_read);
  EXPECT_TRUE(contains(heads_error(), file.string() + " is open to other users"));
  EXPECT_EQ(read_copied_secret(file), "sesame");
  EXPECT_EQ(fs::status(file).permissions(), kPrivate);
}

TEST_F(SecretFile, WhatStandsInItsWayIsNamed) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  EXPECT_TRUE(contains(heads_error(), "is not a short, regular file"));
  file /= "secret";
  EXPECT_TRUE(contains(heads_error(), file.string() + " cannot be created"));
  file = folder / "link";
  fs::create_symlink("nowhere", file);
  EXPECT_TRUE(contains(heads_error(), "is a link to nothing"));
}

}  // namespace
}  // namespace moesaic::control
