cmake_minimum_required(VERSION 4.4)
project(logitkit VERSION 0.1.0 LANGUAGES CXX)

# Distributions' cross-compilers lag, and serve here only to test the Arm code.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
   AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "logitkit needs GCC 16 or newer, and ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}. Name another in CXX.")
endif()

set(least_cuda 12.8)  # For the fence on shared memory alone.
find_package(CUDAToolkit ${least_cuda} QUIET)
if(NOT CUDAToolkit_FOUND AND NOT DEFINED LOGITKIT_CUDA)
  message(STATUS "No CUDA toolkit ${least_cuda} or newer: building for the CPU alone")
endif()

option(LOGITKIT_CUDA "Build the CUDA back end" ${CUDAToolkit_FOUND})
option(LOGITKIT_BLACKWELL "Compile for Blackwell GPUs, even if this machine has none" OFF)
option(LOGITKIT_PYTHON "Build the Python extension" OFF)
option(LOGITKIT_TESTS "Build the C++ tests" OFF)
option(LOGITKIT_BENCH "Build the native side of the benchmarks" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(LOGITKIT_CUDA)
  find_package(CUDAToolkit ${least_cuda} REQUIRED)
  if(NOT DEFINED CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")  # It may not be on the PATH.
  endif()
  if(DEFINED ENV{CUDAARCHS})  # CMake itself reads it only the first time.
    set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "GPUs to compile for")
  elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    # Blackwell's machine code comes from Hopper's PTX, and takes minutes: here, or else in the
    # driver, at first use.
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE capabilities ERROR_QUIET)
    foreach(major 10 12)
      if(LOGITKIT_BLACKWELL OR capabilities MATCHES "${major}\\.")
        add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90,code=sm_${major}0>")
      endif()
    endforeach()
  endif()
  set(CMAKE_CUDA_STANDARD 20)  # The newest that CUDA 13.0 has. Shared headers keep to it too.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
endif()

include(cmake/Dependencies.cmake)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

add_subdirectory(src)
include(cmake/Install.cmake)

if(LOGITKIT_PYTHON)
  add_subdirectory(python)
endif()
if(LOGITKIT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(LOGITKIT_BENCH)
  add_subdirectory(bench)
endif()
