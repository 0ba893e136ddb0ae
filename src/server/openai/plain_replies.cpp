#include "server/openai/plain_replies.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/io/files.h"
#include "core/json.h"
#include "generate/text_model.h"

namespace moesaic {
namespace {

// Paths and command-line arguments reach these replies, and need not be UTF-8.
HttpResponse reply(const Json& body) { return {.body = to_text(body)}; }

Json model_entry(const ModelCard& card, const std::string& name, bool for_anthropic) {
  const Json permission = {{"id", "modelperm-" + name},
                           {"object", "model_permission"},
                           {"created", card.created},
                           {"allow_create_engine", false},
                           {"allow_sampling", true},
                           {"allow_logprobs", true},
                           {"allow_search_indices", false},
                           {"allow_view", true},
                           {"allow_fine_tuning", false},
                           {"organization", "*"},
                           {"group", nullptr},
                           {"is_blocking", false}};
  // Gateways tell the dialect of a server by `owned_by`.
  Json entry = {{"id", name},
                {"object", "model"},
                {"created", card.created},
                {"owned_by", "vllm"},
                {"root", card.root},
                {"parent", nullptr},
                {"max_model_len", card.max_model_len},
                {"permission", Json::array({permission})}};
  if (for_anthropic) {
    entry.update({{"type", "model"},
                  {"display_name", name},
                  {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(card.created))},
                  {"lifecycle", "active"},
                  {"max_input_tokens", card.max_model_len}});
  }
  return entry;
}

Json with_load(Json object, const SchedulerStats& load) {
  object["running"] = load.running;
  object["waiting"] = load.waiting;
  object["used_pages"] = load.kv_blocks.used;
  object["total_pages"] = load.kv_blocks.total;
  object["preemptions"] = load.preemptions;
  return object;
}

}  // namespace

HttpResponse version_reply() { return reply({{"version", MOESAIC_VERSION}}); }

HttpResponse models_reply(const ModelCard& card, bool for_anthropic) {
  Json list = {{"object", "list"}, {"data", Json::array()}};
  for (const std::string& name : card.names) list["data"].push_back(model_entry(card, name, for_anthropic));
  if (for_anthropic)
    list.update({{"has_more", false}, {"first_id", card.names.front()}, {"last_id", card.names.back()}});
  return reply(list);
}

HttpResponse model_reply(const ModelCard& card, const std::string& name, bool for_anthropic) {
  return reply(model_entry(card, name, for_anthropic));
}

HttpResponse load_reply(int open_requests, const TextModel& model) {
  SchedulerStats total;
  Json engines = Json::array();
  for (const int replica : model.engine().replicas()) {
    const SchedulerStats load = model.engine().stats(replica);
    engines.push_back(with_load({{"engine", replica}}, load));
    total.running += load.running;
    total.waiting += load.waiting;
    total.kv_blocks.used += load.kv_blocks.used;
    total.kv_blocks.total += load.kv_blocks.total;
    total.preemptions += load.preemptions;
  }
  Json body = with_load({{"server_load", open_requests}}, total);
  body["engines"] = std::move(engines);
  return reply(body);
}

HttpResponse tokenizer_info_reply(const TextModel& model) {
  const std::filesystem::path& folder = model.tokenizer_folder();
  const Tokenizer& tokenizer = model.tokenizer();
  const std::filesystem::path file = folder / "tokenizer_config.json";
  Json info = std::filesystem::exists(file) ? read_json(file) : Json::object();
  info.erase("vocab_file");
  info.erase("merges_file");
  // Older files spell a special token as an object, and clients want its text.
  for (auto& [key, value] : info.get_ref<Json::object_t&>()) {
    if (key.ends_with("_token") && value.contains("content")) value = Json(value["content"]);
  }
  if (const auto bos = tokenizer.bos()) info.emplace("bos_token", tokenizer.piece(*bos));
  if (const auto eos = tokenizer.eos()) info.emplace("eos_token", tokenizer.piece(*eos));
  info.emplace("tokenizer_class", "PreTrainedTokenizerFast");
  if (const auto separate = folder / "chat_template.jinja"; std::filesystem::exists(separate)) {
    info["chat_template"] = read_text_file(separate);
  }
  if (model.chat_template_source() && !has_built_in_template(model.tokenizer_mode()))
    info["chat_template"] = *model.chat_template_source();
  return reply(info);
}

HttpResponse expert_load_reply(const TextModel& model) {
  return {.body = fmt::format(R"({{"layers": {}}})", model.engine().expert_load())};
}

}  // namespace moesaic
