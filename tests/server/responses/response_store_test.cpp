#include "server/responses/response_store.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>
#include <vector>

namespace moesaic {
namespace {

constexpr std::size_t kStoreBytes = 50'000;

SharedText text_of_size(std::size_t bytes) { return std::make_shared<const std::string>(bytes, 'x'); }

// The store only tells whether a response has a run, and never calls it.
StoredResponse running_response() {
  static int placeholder = 0;
  return {.run = std::shared_ptr<ResponseRun>(std::shared_ptr<void>(),
                                              reinterpret_cast<ResponseRun*>(&placeholder))};
}

void store_response(ResponseStore& store, ResponseStore::Tenant tenant, const std::string& id,
                    std::vector<SharedText> input) {
  store.add_running(tenant, id, running_response());
  store.settle(tenant, id, {.input = std::move(input)});
}

TEST(ResponseStore, DropsTheLeastRecentlyUsedAndNeverARunningResponse) {
  ResponseStore store(kStoreBytes);
  store.add_running({}, "running", running_response());
  for (const char* id : {"a", "b", "c"}) store_response(store, {}, id, {text_of_size(15'000)});
  ASSERT_TRUE(store.find({}, "a"));
  store_response(store, {}, "d", {text_of_size(15'000)});
  for (const std::string id : {"running", "a", "b", "c", "d"})
    EXPECT_EQ(store.find({}, id) != nullptr, id != "b") << id;
}

TEST(ResponseStore, CountsAConversationsTurnsOnce) {
  ResponseStore store(kStoreBytes);
  std::vector<SharedText> turns;
  for (int turn = 0; turn < 20; ++turn) {
    turns.push_back(text_of_size(1'000));
    store_response(store, {}, std::to_string(turn), turns);
  }
  EXPECT_TRUE(store.find({}, "0"));
}

TEST(ResponseStore, KeepsAResponseWithoutEventsThatDoNotFit) {
  ResponseStore store(kStoreBytes);
  store.add_running({}, "a", running_response());
  store.settle({}, "a", {.body = text_of_size(1), .events = text_of_size(kStoreBytes)});
  ASSERT_TRUE(store.find({}, "a"));
  EXPECT_FALSE(store.find({}, "a")->events);
}

TEST(ResponseStore, AResponseThatIsErasedWhileItRunsStaysErased) {
  ResponseStore store(kStoreBytes);
  store.add_running({}, "a", running_response());
  store.erase({}, "a");
  store.settle({}, "a", {.body = text_of_size(1)});
  EXPECT_FALSE(store.find({}, "a"));
}

TEST(ResponseStore, NeverKeepsMoreThanItsLimitNorShowsOneTenantAnothers) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    ResponseStore store(kStoreBytes);
    std::map<std::string, std::size_t> owners;
    std::vector<std::weak_ptr<const std::string>> texts;
    for (int step = 0; step < 300; ++step) {
      const std::size_t tenant = random() % 3;
      const std::string earlier = std::to_string(step - static_cast<int>(random() % 8));
      if (random() % 5 == 0) store.erase(tenant, earlier);
      std::vector<SharedText> input;
      if (const auto found = store.find(tenant, earlier)) {
        ASSERT_EQ(owners.at(earlier), tenant);
        input = found->input;
      }
      texts.push_back(input.emplace_back(text_of_size(random() % (random() % 20 == 0 ? 60'000 : 6'000))));
      owners[std::to_string(step)] = tenant;
      store_response(store, tenant, std::to_string(step), std::move(input));

      std::size_t alive = 0;
      for (const auto& text : texts) alive += text.expired() ? 0 : text.lock()->size();
      ASSERT_LE(alive, store.bytes());
      ASSERT_LE(store.bytes(), kStoreBytes);
    }
    for (const auto& [id, tenant] : owners) store.erase(tenant, id);
    EXPECT_EQ(store.bytes(), 0U);
  }
}

}  // namespace
}  // namespace moesaic
