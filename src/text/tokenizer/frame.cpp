#include "text/tokenizer/frame.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

Frame read_template(const JsonView& setting) {
  Frame frame;
  int texts = 0;
  for (const JsonView& item : setting["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    const JsonView ids = setting["special_tokens"][item["SpecialToken"]["id"].required_string()]["ids"];
    for (const JsonView& id : ids.required().items())
      (texts == 0 ? frame.before : frame.after).push_back(read_token_id(id));
  }
  if (texts != 1) setting["single"].reject("expected exactly one Sequence");
  return frame;
}

}  // namespace

Frame Frame::read(const JsonView& post_processor) {
  Frame frame;
  for (const JsonView& step : pipeline_steps(post_processor, "processors")) {
    const std::string& type = step["type"].required_string();
    if (type == "ByteLevel") continue;  // This step only adjusts offsets.
    if (type != "TemplateProcessing") step["type"].reject("not supported");
    const Frame outer = read_template(step);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
  }
  return frame;
}

}  // namespace moesaic
