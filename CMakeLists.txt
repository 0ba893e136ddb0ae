cmake_minimum_required(VERSION 3.25)
project(moesaic VERSION 0.1.0 LANGUAGES CXX)

option(MOESAIC_TESTS "Build the tests" ON)
option(MOESAIC_WERROR "Treat warnings as errors" OFF)
set(MOESAIC_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Module.cmake)
include(cmake/XGrammar.cmake)

# The order is the layering: a module uses only those above it (docs/architecture.md).
moesaic_module(core WITH io memory threads
  USES fmt::fmt spdlog::spdlog nlohmann_json::nlohmann_json Threads::Threads PkgConfig::hwloc PkgConfig::utf8proc
  Boost::headers)
moesaic_module(quant USES moesaic_core)
moesaic_module(program WITH offload passes weights USES moesaic_quant TESTS_USE moesaic_backend_reference)

moesaic_module(comm USES moesaic_program TESTS_USE moesaic_backend_reference)
moesaic_module(comm/net USES moesaic_core OpenSSL::SSL)
moesaic_module(comm/gloo USES moesaic_comm_net gloo)
find_file(GLOO_MEMORY_HEADER gloo/common/memory.h)
if(NOT GLOO_MEMORY_HEADER)
  target_include_directories(moesaic_comm_gloo SYSTEM PUBLIC src/comm/gloo/missing_headers)
endif()

moesaic_module(backend/reference USES moesaic_program)
moesaic_module(backend/cpu WITH isa ops ops/sparse USES moesaic_program TESTS_USE backend_suite)
include(cmake/Cuda.cmake)
include(cmake/CudaEmulator.cmake)

moesaic_module(checkpoint WITH dialects USES moesaic_program simdjson::simdjson PkgConfig::oniguruma)
moesaic_module(checkpoint/hub USES moesaic_checkpoint CURL::libcurl OpenSSL::Crypto)
moesaic_module(checkpoint/writer USES moesaic_checkpoint)
moesaic_module(layers WITH sparse USES moesaic_checkpoint)
moesaic_module(models USES moesaic_layers)

moesaic_module(text/jinja WITH builtins syntax USES moesaic_core PkgConfig::utf8proc)
moesaic_module(text/tokenizer USES moesaic_core PkgConfig::oniguruma PkgConfig::utf8proc PkgConfig::sentencepiece
  OpenSSL::Crypto)
moesaic_module(text/regular USES moesaic_text_tokenizer)
moesaic_module(text/parsers WITH xml USES moesaic_text_regular TESTS_USE moesaic_text_jinja)
moesaic_module(text/schema WITH matching USES moesaic_text_regular)
moesaic_module(text/grammar USES moesaic_text_parsers moesaic_text_schema)
moesaic_use_xgrammar(moesaic_text_grammar)
moesaic_module(text USES moesaic_text_jinja moesaic_text_grammar)
moesaic_module(text/chat USES moesaic_text)

moesaic_module(sched WITH cache speculation USES moesaic_program)
moesaic_module(engine WITH startup step
  USES moesaic_comm moesaic_models moesaic_sched moesaic_backend_cpu moesaic_backend_cuda moesaic_backend_reference)

moesaic_module(cluster/control USES moesaic_comm_gloo cereal::cereal)
moesaic_module(cluster USES moesaic_engine moesaic_cluster_control moesaic_text_grammar cereal::cereal PkgConfig::xxhash)

moesaic_module(generate WITH input USES moesaic_cluster moesaic_text_chat)
moesaic_module(tools WITH bench client eval inspect USES moesaic_generate moesaic_checkpoint_hub moesaic_checkpoint_writer)
moesaic_module(server WITH anthropic fields http metrics openai responses web
  USES moesaic_generate prometheus-cpp::core OpenSSL::SSL CURL::libcurl)

moesaic_module(flags WITH parser tables USES moesaic_tools moesaic_checkpoint_hub yaml-cpp)
moesaic_module(cli WITH batch chat commands USES moesaic_flags moesaic_server moesaic_tools PkgConfig::libedit)
moesaic_module(library USES moesaic_flags moesaic_server)
target_include_directories(moesaic_library PUBLIC include)

# These loops see every weight of a model that is being converted, and at -O2 g++ 12 leaves them scalar.
set_source_files_properties(src/core/float_type.cpp src/quant/int4.cpp src/quant/int8.cpp src/quant/mxfp8.cpp
  src/checkpoint/stored_elements.cpp src/checkpoint/stored_grid.cpp src/checkpoint/stored_weight.cpp
  src/checkpoint/writer/modelslim_layout.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# cereal 1.3 reads an enum through a reference to an integer.
set_source_files_properties(src/cluster/messages.cpp PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)

include(cmake/OpenApi.cmake)
include(cmake/WebUi.cmake)
include(cmake/InstructionSets.cmake)

add_executable(moesaic src/main.cpp)
target_link_libraries(moesaic PRIVATE moesaic_cli)
# The C library comes first because Oniguruma exports a regcomp() and regexec() of its own, with other flags and
# another regex_t, which would take the calls of libedit's history search.
target_link_options(moesaic PRIVATE LINKER:--push-state,--no-as-needed,-lc,--pop-state)

if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
include(cmake/Fuzz.cmake)

add_executable(codec_filter EXCLUDE_FROM_ALL tests/judges/codec_filter.cpp)
target_link_libraries(codec_filter PRIVATE moesaic_quant)
add_executable(draft_filter EXCLUDE_FROM_ALL tests/judges/draft_filter.cpp)
target_include_directories(draft_filter PRIVATE tests)
target_link_libraries(draft_filter PRIVATE moesaic_models moesaic_backend_cpu)
set_target_properties(codec_filter draft_filter PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
