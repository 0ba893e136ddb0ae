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

  # A build with MOESAIC_WERROR fails if a kernel of matmul or attention spills registers.
  set(hot_kernel_sources ${cuda_kernel_sources})
  list(FILTER hot_kernel_sources INCLUDE REGEX "/kernels/(matmul|attention)/")
  set_source_files_properties(${hot_kernel_sources} PROPERTIES COMPILE_OPTIONS -Xptxas=--warn-on-spills)
  # Ada runs Ampere's code, except for its FP8 tensor cores.
  set_property(SOURCE src/backend/cuda/kernels/matmul/fp8_matmul.cu APPEND PROPERTY COMPILE_OPTIONS
    -gencode=arch=compute_89,code=sm_89)

  file(GLOB gpu_bench_sources CONFIGURE_DEPENDS bench/gpu/*.cpp)
  add_executable(gpu_layers EXCLUDE_FROM_ALL ${gpu_bench_sources})
  target_link_libraries(gpu_layers PRIVATE moesaic_backend_cuda)
else()
  add_library(moesaic_backend_cuda STATIC src/backend/cuda/absent/cuda_backend.cpp)
  target_link_libraries(moesaic_backend_cuda PUBLIC moesaic_comm)
endif()
