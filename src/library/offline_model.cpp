#include "library/offline_model.h"

#include <future>
#include <memory>

#include "core/error.h"
#include "core/log.h"
#include "flags/parser/configure.h"

namespace moesaic {
namespace {

ServeSettings read_settings(const std::string& model, std::vector<std::string> words) {
  log::set_minimum_level(log::Level::Warning);
  ServeSettings settings;
  words.push_back("--model=" + model);
  configure(settings.flags(Serving::Library), words);
  ServerOptions& options = settings.server_options;
  check_generator_options(options.generator);
  if (settings.engine_options.parallel.has_other_nodes())
    fail("--data-parallel-size: the library runs on one node; for several, use `moesaic serve`");
  options.generator.bounds_queue = false;
  options.served_names.push_back(model);
  return settings;
}

}  // namespace

OfflineModel::OfflineModel(const std::string& name, const std::vector<std::string>& flags)
    : settings(read_settings(name, flags)),
      model(settings.load()),
      generator(model, settings.server_options.generator),
      reader(model, settings.server_options) {}

bool OfflineModel::reset_prefix_cache() {
  const auto promise = std::make_shared<std::promise<bool>>();
  std::future<bool> outcome = promise->get_future();
  model.engine().reset_prefix_cache([promise](bool done) { promise->set_value(done); });
  return outcome.get();
}

}  // namespace moesaic
