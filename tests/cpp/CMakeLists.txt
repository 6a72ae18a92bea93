logitkit_require(GTest
  CONDA gtest
  URL https://github.com/google/googletest/archive/refs/tags/v1.18.0.tar.gz
  OPTIONS BUILD_GMOCK=OFF INSTALL_GTEST=OFF)
include(GoogleTest)

file(GLOB tests CONFIGURE_DEPENDS *.cc *.cu)
if(NOT LOGITKIT_CUDA)
  list(FILTER tests EXCLUDE REGEX "\\.cu$")
endif()
add_executable(cpp_tests EXCLUDE_FROM_ALL ${tests})
target_include_directories(cpp_tests PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(cpp_tests PRIVATE logitkit::logitkit GTest::gtest_main)
if(LOGITKIT_CUDA)
  target_link_libraries(cpp_tests PRIVATE nvidia::cutlass::cutlass)
  # The public device headers must also compile as PyTorch's extensions do.
  add_library(extension_flags OBJECT EXCLUDE_FROM_ALL compile_only/extension_flags.cu)
  target_include_directories(extension_flags PRIVATE "${PROJECT_SOURCE_DIR}/include")
  add_dependencies(cpp_tests extension_flags)
endif()
gtest_discover_tests(cpp_tests DISCOVERY_MODE PRE_TEST)

add_test(NAME Epilogue.AnUnknownTagSaysSo
         COMMAND "${CMAKE_CXX_COMPILER}" -std=c++17 -fsyntax-only -DUNKNOWN
                 "-I${PROJECT_SOURCE_DIR}/include"
                 "${CMAKE_CURRENT_SOURCE_DIR}/compile_only/unknown_tag.cc")
set_tests_properties(Epilogue.AnUnknownTagSaysSo PROPERTIES
  PASS_REGULAR_EXPRESSION "unknown epilogue tag: use logitkit::epilogue::Bias")

# Installs the package, then builds and runs the example as a project of its own.
set(prefix "${CMAKE_CURRENT_BINARY_DIR}/installed")
add_test(NAME Package.Installs
         COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --component cpp
                 --prefix "${prefix}")
add_test(NAME Package.RunsTheExample
         COMMAND "${CMAKE_CTEST_COMMAND}"
                 --build-and-test "${PROJECT_SOURCE_DIR}/examples/cpp" example
                 --build-generator "${CMAKE_GENERATOR}"
                 --build-makeprogram "${CMAKE_MAKE_PROGRAM}"
                 --build-options "-DCMAKE_PREFIX_PATH=${prefix}"
                 --test-command decode)
set_tests_properties(Package.Installs PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Package.RunsTheExample PROPERTIES
  FIXTURES_REQUIRED installed
  PASS_REGULAR_EXPRESSION "greedy: 1 2 3 0 4 1 2 3\nsampled:( [0-4])+\n")
