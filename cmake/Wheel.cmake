# Defines what pip builds: the Python module, and the program as its command.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind REQUIRED CONFIG)
set(CMAKE_UNITY_BUILD OFF)  # for nanobind's own sources
nanobind_add_module(_native NB_SUPPRESS_WARNINGS python/bindings.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE moesaic_library)

install(TARGETS _native LIBRARY DESTINATION moesaic)
install(TARGETS moesaic RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(DIRECTORY ${web_licenses}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
if(TARGET xgrammar)
  install(FILES ${xgrammar_root}/LICENSE ${xgrammar_root}/NOTICE DESTINATION ${SKBUILD_METADATA_DIR}/licenses/xgrammar)
endif()
if(TARGET moesaic_cutlass)
  install(FILES ${cutlass_root}/LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses/cutlass)
endif()
