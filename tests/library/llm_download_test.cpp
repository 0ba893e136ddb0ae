#include <fmt/format.h>
#include <gmock/gmock.h>
#include <moesaic/llm.h>
#include <openssl/sha.h>

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/io/files.h"
#include "core/json.h"
#include "support/paths.h"

namespace moesaic {
namespace {

// This hub speaks ModelScope's protocol on a local port, and gives one checkpoint for any id. While it lives,
// the environment names it.
class LocalHub {
 public:
  explicit LocalHub(std::filesystem::path checkpoint) : checkpoint_(std::move(checkpoint)) {
    setenv("VLLM_USE_MODELSCOPE", "1", 1);
    setenv("MODELSCOPE_ENDPOINT",
           fmt::format("http://127.0.0.1:{}", acceptor_.local_endpoint().port()).c_str(), 1);
    for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) unsetenv(name);
    accept();
    thread_ = std::jthread([this] { context_.run(); });
  }

  ~LocalHub() {
    context_.stop();
    for (const char* name : {"VLLM_USE_MODELSCOPE", "MODELSCOPE_ENDPOINT"}) unsetenv(name);
  }

 private:
  using Tcp = boost::asio::ip::tcp;

  void accept() {
    acceptor_.async_accept([this](boost::system::error_code fault, Tcp::socket socket) {
      namespace http = boost::beast::http;
      boost::beast::flat_buffer buffer;
      http::request<http::empty_body> request;
      http::read(socket, buffer, request, fault);
      http::response<http::string_body> response(http::status::ok, 11, answer(std::string(request.target())));
      response.keep_alive(false);
      response.prepare_payload();
      http::write(socket, response, fault);  // A client that wants only a header hangs up.
      accept();
    });
  }

  std::string answer(const std::string& target) const {
    Json files = Json::array();
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(checkpoint_)) {
      const std::string name = file.filename();
      std::string bytes = read_file(file);
      if (target.find("FilePath=" + name) != target.npos) return bytes;
      std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
      SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data());
      files.push_back({{"Type", "blob"},
                       {"Path", name},
                       {"Size", bytes.size()},
                       {"Sha256", fmt::format("{:02x}", fmt::join(hash, ""))}});
    }
    return R"({"Code": 200, "Data": {"Files": )" + files.dump() + "}}";
  }

  std::filesystem::path checkpoint_;
  boost::asio::io_context context_;
  Tcp::acceptor acceptor_{context_, {boost::asio::ip::address_v4::loopback(), 0}};
  std::jthread thread_;
};

TEST(LibraryDownload, FetchesWeightsOnlyForOptionsThatStart) {
  const LocalHub hub(test::tiny_checkpoint("qwen3-moe-bf16"));
  const test::ScratchFolder cache;
  const auto open = [&](const char* flag) {
    return Llm("example/tiny-moe", {"--download-dir", cache.path().string(), flag});
  };
  const auto has_weights = [&] {
    return std::ranges::any_of(
        std::filesystem::recursive_directory_iterator(cache.path()),
        [](const std::filesystem::path& file) { return file.extension() == ".safetensors"; });
  };
  const auto refuses = [](const char* words) {
    return testing::ThrowsMessage<LlmError>(testing::HasSubstr(words));
  };

  EXPECT_THAT([&] { open("--max-model-len=8192"); }, refuses("has 4096 positions"));
  EXPECT_THAT([&] { open("--chat-template={% if %}"); }, refuses("--chat-template"));
  EXPECT_THAT([&] { open("--kv-cache-memory-bytes=900T"); }, refuses("`moesaic download example/tiny-moe`"));
  EXPECT_FALSE(has_weights());
  EXPECT_EQ(open("--max-model-len=512").generate("Once", {.max_tokens = 2, .temperature = 0}).finish_reason,
            "length");
  EXPECT_TRUE(has_weights());
}

}  // namespace
}  // namespace moesaic
