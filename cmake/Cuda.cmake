# moesaic_backend_cuda is the CUDA back end if nvcc is on the PATH, and otherwise a stand-in that refuses by name.
# The CUDA runtime is linked statically and looks for a driver only when it is used.
option(MOESAIC_CUDA "Build the CUDA back end if nvcc is found" ON)
find_program(MOESAIC_NVCC nvcc)

file(GLOB cuda_host_sources CONFIGURE_DEPENDS src/backend/cuda/*.cpp src/backend/cuda/execution/*.cpp
  src/backend/cuda/hopper/*.cpp src/backend/cuda/nccl/*.cpp src/backend/cuda/passes/*.cpp)
file(GLOB_RECURSE cuda_kernel_sources CONFIGURE_DEPENDS src/backend/cuda/kernels/*.cu)

if(MOESAIC_CUDA AND MOESAIC_NVCC AND NOT MOESAIC_SANITIZE)
  set(CMAKE_CUDA_COMPILER ${MOESAIC_NVCC})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  # Machine code for Ampere and Hopper, and PTX for later GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "GPU generations to compile for")
  enable_language(CUDA)
  # CMake 3.25.1 does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit 12 REQUIRED)

  moesaic_module(backend/cuda WITH execution hopper nccl passes USES moesaic_comm CUDA::cudart_static ${CMAKE_DL_LIBS}
    TESTS_USE backend_suite moesaic_backend_cpu)
  target_sources(moesaic_backend_cuda PRIVATE ${cuda_kernel_sources})
  set(cuda_flags --fmad=false --expt-relaxed-constexpr)
  target_compile_options(moesaic_backend_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${MOESAIC_WERROR}>>:-Werror=all-warnings>")
  include(cmake/Cutlass.cmake)
  moesaic_use_cutlass(moesaic_backend_cuda)

  add_custom_target(register_spills
    COMMAND ${CMAKE_COMMAND} -E echo "Kernels that spill registers on sm_90:"
    COMMAND ${MOESAIC_NVCC} -std=c++20 ${cuda_flags} -I${PROJECT_SOURCE_DIR}/src -arch=sm_90 -cubin
      --output-directory CMakeFiles -Xptxas=--warn-on-spills ${cuda_kernel_sources} 2>&1 | c++filt --no-params
    USES_TERMINAL)

  file(GLOB gpu_bench_sources CONFIGURE_DEPENDS bench/gpu/*.cpp)
  add_executable(gpu_layers EXCLUDE_FROM_ALL ${gpu_bench_sources})
  target_link_libraries(gpu_layers PRIVATE moesaic_backend_cuda)
else()
  add_library(moesaic_backend_cuda STATIC src/backend/cuda/absent/cuda_backend.cpp)
  target_link_libraries(moesaic_backend_cuda PUBLIC moesaic_comm)
  add_custom_target(register_spills COMMAND ${CMAKE_COMMAND} -E echo "Without nvcc, register spills are not reported.")
endif()

# The same sources, compiled for the host over tests/backend/cuda/emulator. As objects, they take the library's place
# in any program that links them.
if(MOESAIC_TESTS AND NOT MOESAIC_SANITIZE)
  find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS context)
  file(GLOB emulated_sources CONFIGURE_DEPENDS tests/backend/cuda/emulator/*.cpp
    tests/backend/cuda/emulator/hopper/*.cpp)
  # The stand-in for NCCL calls into them.
  set_source_files_properties(${emulated_sources} PROPERTIES COMPILE_OPTIONS -fvisibility=default)
  foreach(kernel IN LISTS cuda_kernel_sources)
    cmake_path(GET kernel FILENAME name)
    file(CONFIGURE OUTPUT emulated/${name}.cpp CONTENT "#include \"${kernel}\"\n")
    list(APPEND emulated_sources ${PROJECT_BINARY_DIR}/emulated/${name}.cpp)
  endforeach()
  set_source_files_properties(${emulated_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(emulated_cuda OBJECT EXCLUDE_FROM_ALL ${cuda_host_sources} ${emulated_sources})
  target_include_directories(emulated_cuda PRIVATE tests/backend/cuda/emulator)
  # g++ 12 merges the identical members of two template instances, and then warns that their arrays differ in size.
  target_compile_options(emulated_cuda PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas -Wno-array-bounds)
  target_link_libraries(emulated_cuda PUBLIC moesaic_comm Boost::context ${CMAKE_DL_LIBS} emulated_nccl)

  # The programs start with this libnccl.so.2, whatever LD_LIBRARY_PATH says, so it is what they find when they load one.
  add_library(emulated_nccl SHARED EXCLUDE_FROM_ALL tests/backend/cuda/emulator/nccl/nccl.cpp)
  target_include_directories(emulated_nccl PRIVATE src tests/backend/cuda/emulator)
  target_link_options(emulated_nccl INTERFACE LINKER:--no-as-needed,--disable-new-dtags)
  set_target_properties(emulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY emulated
    CXX_VISIBILITY_PRESET default)

  file(GLOB cuda_test_sources CONFIGURE_DEPENDS tests/backend/cuda/*.cpp)
  add_executable(emulated_cuda_test EXCLUDE_FROM_ALL ${cuda_test_sources})
  target_include_directories(emulated_cuda_test PRIVATE tests/backend/cuda/emulator)
  target_link_libraries(emulated_cuda_test PRIVATE emulated_cuda backend_suite moesaic_backend_cpu)
  add_executable(emulated_moesaic EXCLUDE_FROM_ALL src/main.cpp)
  target_link_libraries(emulated_moesaic PRIVATE emulated_cuda moesaic_cli)
  set_target_properties(emulated_cuda_test emulated_moesaic PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endif()
