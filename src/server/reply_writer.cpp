#include "server/reply_writer.h"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "server/plain_replies.h"
#include "text/tokenizer/utf8.h"

namespace moesaic {
namespace {

constexpr std::string_view kDoneEvent = "data: [DONE]\n\n";

// The request id comes from a header, and need not be UTF-8.
std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string event(std::string_view json) { return fmt::format("data: {}\n\n", json); }

// A double holds the float exactly and is printed so that it reads back the same. JSON has no infinity.
double logprob_value(float logprob) { return logprob > -9999.0F ? logprob : -9999.0; }

std::span<const TokenLogprob> best(const SampledToken& sampled, int count) {
  return std::span(sampled.top).first(static_cast<std::size_t>(std::min(count, sampled.top_count)));
}

// Lays out logprobs in the three forms that the API has for them.
class LogprobWriter {
 public:
  LogprobWriter(const Tokenizer& tokenizer, const ReplyOptions& options)
      : tokenizer_(tokenizer), options_(options) {}

  Json chat(std::span<const SampledToken> tokens) const {
    Json content = Json::array();
    for (const SampledToken& sampled : tokens) {
      Json entry = chat_entry({sampled.token, sampled.logprob});
      Json& alternatives = entry["top_logprobs"] = Json::array();
      for (const TokenLogprob& other : best(sampled, *options_.logprobs)) {
        alternatives.push_back(chat_entry(other));
      }
      content.push_back(std::move(entry));
    }
    return {{"content", std::move(content)}};
  }

  // `echoed` is the prompt if it is to come first, or else empty. Advances `offset`, which counts characters.
  Json completion(std::span<const TokenId> echoed, const ChoiceOutput& output, std::size_t& offset) const {
    Json offsets = Json::array(), values = Json::array(), labels = Json::array(), tops = Json::array();
    const auto add = [&](TokenId token, Json value, Json top) {
      std::string text = label(token);
      offsets.push_back(offset);
      offset += std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
      values.push_back(std::move(value));
      labels.push_back(std::move(text));
      tops.push_back(std::move(top));
    };
    const auto add_scored = [&](std::span<const SampledToken> tokens) {
      for (const SampledToken& sampled : tokens) {
        add(sampled.token, logprob_value(sampled.logprob), top_by_label(sampled));
      }
    };
    if (!echoed.empty()) {
      add(echoed.front(), nullptr, nullptr);
      add_scored(output.prompt_logprobs);
    }
    add_scored(output.tokens);
    return {{"text_offset", std::move(offsets)},
            {"token_logprobs", std::move(values)},
            {"tokens", std::move(labels)},
            {"top_logprobs", std::move(tops)}};
  }

  Json prompt(std::span<const SampledToken> scored) const {
    Json positions = Json::array();
    positions.push_back(nullptr);
    for (const SampledToken& sampled : scored) {
      Json by_id = Json::object();
      const auto add = [&](TokenId token, float logprob, int rank) {
        by_id[std::to_string(token)] = {
            {"logprob", logprob_value(logprob)}, {"rank", rank}, {"decoded_token", text(token)}};
      };
      add(sampled.token, sampled.logprob, sampled.rank);
      int rank = 0;
      for (const TokenLogprob& other : best(sampled, *options_.prompt_logprobs)) {
        add(other.token, other.logprob, ++rank);
      }
      positions.push_back(std::move(by_id));
    }
    return positions;
  }

 private:
  std::string text(TokenId token) const {
    std::string result;
    utf8::Assembler assembler(utf8::Replacement::PerCharacter);
    assembler.push(tokenizer_.bytes(token), result);
    assembler.flush(result);
    return result;
  }

  std::string label(TokenId token) const {
    return options_.tokens_as_ids ? fmt::format("token_id:{}", token) : text(token);
  }

  Json chat_entry(TokenLogprob scored) const {
    Json raw = Json::array();
    for (const char byte : tokenizer_.bytes(scored.token)) raw.push_back(static_cast<unsigned char>(byte));
    return {{"token", label(scored.token)},
            {"logprob", logprob_value(scored.logprob)},
            {"bytes", std::move(raw)}};
  }

  // Where tokens share a label, as parts of characters do, the likeliest keeps it: evaluation harnesses take
  // the largest value here for the greedy choice.
  Json top_by_label(const SampledToken& sampled) const {
    Json top = Json::object();
    for (const TokenLogprob& other : best(sampled, *options_.logprobs)) {
      top.emplace(label(other.token), logprob_value(other.logprob));
    }
    top.emplace(label(sampled.token), logprob_value(sampled.logprob));
    return top;
  }

  const Tokenizer& tokenizer_;
  const ReplyOptions& options_;
};

Json finish_reason(const ChoiceOutput& output) {
  if (!output.finish) return nullptr;
  if (output.finish == FinishReason::Stop) return "stop";
  return output.finish == FinishReason::Length ? "length" : "abort";
}

Json stop_reason(const ChoiceOutput& output) {
  if (const auto* text = std::get_if<std::string>(&output.stop_reason)) return *text;
  if (const auto* token = std::get_if<TokenId>(&output.stop_reason)) return *token;
  return nullptr;
}

Json token_ids(std::span<const SampledToken> tokens) {
  Json ids = Json::array();
  for (const SampledToken& sampled : tokens) ids.push_back(sampled.token);
  return ids;
}

Json usage(std::size_t prompt_tokens, std::size_t completion_tokens) {
  return {{"prompt_tokens", prompt_tokens},
          {"total_tokens", prompt_tokens + completion_tokens},
          {"completion_tokens", completion_tokens},
          {"prompt_tokens_details", nullptr}};
}

// An ordered object copies its values whenever it grows, and logprobs can be large.
void make_room(Json& object) {
  constexpr std::size_t kMostKeys = 8;
  object.get_ref<Json::object_t&>().reserve(kMostKeys);
}

Json array_of(Json element) {
  Json array = Json::array();
  array.push_back(std::move(element));
  return array;
}

}  // namespace

ReplyWriter::ReplyWriter(const GenerationRequest& request, const Tokenizer& tokenizer, std::string model_name)
    : request_(request),
      tokenizer_(tokenizer),
      model_name_(std::move(model_name)),
      created_(std::time(nullptr)),
      progress_(request.choice_count()) {}

std::string ReplyWriter::whole(std::span<const ChoiceOutput> outputs) {
  Json choices = Json::array();
  for (std::size_t choice = 0; choice < outputs.size(); ++choice) {
    choices.push_back(next_choice(choice, outputs[choice]));
  }
  Json reply = envelope(std::move(choices));
  reply["usage"] = total_usage();
  if (request_.endpoint == Endpoint::Chat) add_prompt_fields(reply, 0, outputs.front());
  return dump(reply);
}

std::string ReplyWriter::events(std::size_t choice, const ChoiceOutput& output) {
  std::string text;
  if (request_.endpoint == Endpoint::Chat && !progress_[choice].started) {
    Json opening = envelope(array_of({{"index", choice},
                                      {"delta", {{"role", "assistant"}, {"content", ""}}},
                                      {"logprobs", nullptr},
                                      {"finish_reason", nullptr}}));
    if (std::ranges::none_of(progress_, &Progress::started)) add_prompt_fields(opening, choice, output);
    text = choice_event(std::move(opening), choice);
  }
  return text + choice_event(envelope(array_of(next_choice(choice, output))), choice);
}

std::string ReplyWriter::closing_events() const {
  if (!request_.reply.final_usage) return std::string(kDoneEvent);
  Json chunk = envelope(Json::array());
  chunk["usage"] = total_usage();
  return event(dump(chunk)).append(kDoneEvent);
}

std::string ReplyWriter::failure_events(const ApiError& error) {
  return event(error_reply(error).body).append(kDoneEvent);
}

Json ReplyWriter::envelope(Json choices) const {
  const char* const chat_object = request_.reply.stream ? "chat.completion.chunk" : "chat.completion";
  Json reply = {{"id", request_.id},
                {"object", request_.endpoint == Endpoint::Chat ? chat_object : "text_completion"},
                {"created", created_},
                {"model", model_name_}};
  make_room(reply);
  reply["choices"] = std::move(choices);
  return reply;
}

Json ReplyWriter::next_choice(std::size_t choice, const ChoiceOutput& output) {
  const ReplyOptions& options = request_.reply;
  const LogprobWriter logprobs(tokenizer_, options);
  Progress& progress = progress_[choice];
  const bool first = !std::exchange(progress.started, true);
  progress.tokens += output.tokens.size();

  Json result = {{"index", choice}};
  make_room(result);
  if (request_.endpoint == Endpoint::Chat) {
    if (options.stream) {
      result["delta"] = {{"content", output.text}};
    } else {
      result["message"] = {{"role", "assistant"},
                           {"content", output.text},
                           {"reasoning", nullptr},
                           {"reasoning_content", nullptr}};
    }
    result["logprobs"] = options.logprobs ? logprobs.chat(output.tokens) : Json();
  } else {
    const Prompt& prompt = request_.prompt_of(choice);
    const auto echoed = first && options.echo ? std::span(prompt.tokens) : std::span<const TokenId>();
    result["text"] = first ? prompt.echo + output.text : output.text;
    result["logprobs"] =
        options.logprobs ? logprobs.completion(echoed, output, progress.text_offset) : Json();
  }
  result["finish_reason"] = finish_reason(output);
  result["stop_reason"] = stop_reason(output);
  result["token_ids"] = options.token_ids ? token_ids(output.tokens) : Json();
  if (request_.endpoint == Endpoint::Completions && first) add_prompt_fields(result, choice, output);
  return result;
}

void ReplyWriter::add_prompt_fields(Json& target, std::size_t choice, const ChoiceOutput& output) const {
  const ReplyOptions& options = request_.reply;
  target["prompt_token_ids"] = options.token_ids ? Json(request_.prompt_of(choice).tokens) : Json();
  target["prompt_logprobs"] =
      options.prompt_logprobs ? LogprobWriter(tokenizer_, options).prompt(output.prompt_logprobs) : Json();
}

std::string ReplyWriter::choice_event(Json chunk, std::size_t choice) const {
  if (request_.reply.continuous_usage) {
    chunk["usage"] = usage(request_.prompt_of(choice).tokens.size(), progress_[choice].tokens);
  }
  return event(dump(chunk));
}

Json ReplyWriter::total_usage() const {
  std::size_t completion_tokens = 0;
  for (const Progress& progress : progress_) completion_tokens += progress.tokens;
  return usage(request_.prompt_tokens(), completion_tokens);
}

}  // namespace moesaic
