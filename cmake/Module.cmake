if(MOESAIC_TESTS)
  enable_testing()
  add_custom_target(unit_tests)

  # Tests are built without optimization: they only call into the modules, and it halves their build time.
  file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.cpp)
  add_library(moesaic_test_support STATIC EXCLUDE_FROM_ALL ${support_sources})
  target_include_directories(moesaic_test_support PUBLIC tests)
  target_compile_options(moesaic_test_support PUBLIC -O0)
  target_compile_definitions(moesaic_test_support PRIVATE MOESAIC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(moesaic_test_support PUBLIC GTest::gmock GTest::gtest_main)

  # These tests hold a back end against the reference. Each back end's test program links them.
  file(GLOB suite_sources CONFIGURE_DEPENDS tests/backend/suite/*.cpp)
  add_library(backend_suite OBJECT EXCLUDE_FROM_ALL ${suite_sources})
  target_link_libraries(backend_suite PUBLIC moesaic_backend_reference moesaic_test_support)
endif()

# Builds src/<folder>/*.cpp as the library moesaic_<folder>, and tests/<folder>/*.cpp as the program
# <folder>_test, with "/" written as "_". WITH names the subfolders that belong to both.
function(moesaic_module folder)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "WITH;USES;TESTS_USE")
  string(REPLACE "/" "_" name ${folder})
  list(TRANSFORM module_WITH PREPEND ${folder}/)
  set(sources "")
  set(test_sources "")
  foreach(part IN LISTS folder module_WITH)
    file(GLOB found CONFIGURE_DEPENDS src/${part}/*.cpp)
    list(APPEND sources ${found})
    file(GLOB found CONFIGURE_DEPENDS tests/${part}/*.cpp)
    list(APPEND test_sources ${found})
  endforeach()

  add_library(moesaic_${name} STATIC ${sources})
  target_include_directories(moesaic_${name} PUBLIC src)
  target_compile_definitions(moesaic_${name} PRIVATE MOESAIC_VERSION="${PROJECT_VERSION}")
  target_link_libraries(moesaic_${name} PUBLIC ${module_USES})

  if(MOESAIC_TESTS AND test_sources)
    add_executable(${name}_test EXCLUDE_FROM_ALL ${test_sources})
    target_link_libraries(${name}_test PRIVATE moesaic_${name} moesaic_test_support ${module_TESTS_USE})
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
    add_dependencies(unit_tests ${name}_test)
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
endfunction()
