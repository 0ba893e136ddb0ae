#include "text/tokenizer/frame.h"

namespace moesaic {
namespace {

Frame read_template(const Setting& setting) {
  Frame frame;
  int texts = 0;
  for (const Setting& item : setting["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    const Setting ids = setting["special_tokens"][item["SpecialToken"]["id"].text()]["ids"];
    if (!ids) ids.refuse("expected a list");
    for (const Setting& id : ids.items()) (texts == 0 ? frame.before : frame.after).push_back(id.token_id());
  }
  if (texts != 1) setting["single"].refuse("expected exactly one Sequence");
  return frame;
}

}  // namespace

Frame Frame::read(const Setting& post_processor) {
  Frame frame;
  for (const Setting& step : post_processor.steps("processors")) {
    const std::string& type = step["type"].text();
    if (type == "ByteLevel") continue;  // it only adjusts offsets
    if (type != "TemplateProcessing") step["type"].unsupported();
    const Frame outer = read_template(step);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
  }
  return frame;
}

}  // namespace moesaic
