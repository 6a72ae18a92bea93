include(FetchContent)

# Provides a package: an installed copy; else conda-forge's, if micromamba, mamba or conda is on the
# PATH; else a pinned source archive, built here with OPTIONS. HEADERS names a target to make of
# the archive's include folder, in place of its own build.
function(logitkit_require package)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "VERSION;CONDA;URL;HEADERS" "OPTIONS")
  set(prefix "${PROJECT_BINARY_DIR}/conda/${package}")
  find_package(${package} ${arg_VERSION} CONFIG QUIET GLOBAL PATHS "${prefix}")
  if(${package}_FOUND)
    return()
  endif()

  find_program(LOGITKIT_CONDA NAMES micromamba mamba conda)
  if(LOGITKIT_CONDA)
    message(STATUS "Fetching ${arg_CONDA} from conda-forge")
    # Without its dependencies: conda's C++ runtime must not shadow the compiler's own.
    execute_process(COMMAND "${LOGITKIT_CONDA}" create --yes --quiet --no-deps --override-channels
                            --channel conda-forge --prefix "${prefix}" "${arg_CONDA}"
                            ${LOGITKIT_CONDA_OPTIONS})
    find_package(${package} ${arg_VERSION} CONFIG QUIET GLOBAL PATHS "${prefix}")
    if(${package}_FOUND)
      return()
    endif()
  endif()

  message(STATUS "Fetching ${arg_URL}")
  foreach(option IN LISTS arg_OPTIONS)
    string(REPLACE "=" ";" name_and_value "${option}")
    set(${name_and_value} CACHE INTERNAL "")
  endforeach()
  if(arg_HEADERS)
    set(unbuilt SOURCE_SUBDIR include)
  endif()
  FetchContent_Declare(${package} URL "${arg_URL}" SYSTEM EXCLUDE_FROM_ALL ${unbuilt})
  FetchContent_MakeAvailable(${package})
  if(arg_HEADERS)
    FetchContent_GetProperties(${package} SOURCE_DIR source)
    add_library(${arg_HEADERS} INTERFACE IMPORTED GLOBAL)
    target_include_directories(${arg_HEADERS} INTERFACE "${source}/include")
  endif()
endfunction()

logitkit_require(hwy
  VERSION 1.4
  CONDA libhwy>=1.4,<2
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  OPTIONS HWY_ENABLE_CONTRIB=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_INSTALL=OFF
          HWY_ENABLE_TESTS=OFF HWY_FORCE_STATIC_LIBS=ON)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

if(LOGITKIT_CUDA)
  logitkit_require(NvidiaCutlass
    VERSION 4.3
    CONDA cutlass>=4.3,<5
    URL https://github.com/NVIDIA/cutlass/archive/refs/tags/v4.3.5.tar.gz
    HEADERS nvidia::cutlass::cutlass)
endif()

find_package(Threads REQUIRED)
