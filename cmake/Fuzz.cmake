# An instrumented build (scripts/fuzz.sh) makes a libFuzzer program of each tests/fuzz/*_fuzzer.cpp.
# Other builds only compile them, for the linter and -Werror.
file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*_fuzzer.cpp)
if(NOT MOESAIC_SANITIZE MATCHES fuzzer)
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
  set_target_properties(fuzzers PROPERTIES UNITY_BUILD OFF)
  target_include_directories(fuzzers PRIVATE tests)
  target_link_libraries(fuzzers PRIVATE moesaic_cli)
  return()
endif()

add_custom_target(fuzzers)
foreach(source IN LISTS fuzz_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE moesaic_cli moesaic_test_support)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
