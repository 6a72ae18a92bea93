# Small libraries that `python -m bench` loads with ctypes, so that all contenders share a process.

function(add_bench_library name source)
  add_library(bench_${name} MODULE EXCLUDE_FROM_ALL ${source})
  target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(bench_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(bench_native bench_${name})
endfunction()

add_custom_target(bench_native)

foreach(name IN ITEMS ours softmax linear array)
  add_bench_library(${name} native/${name}.cc)
  target_link_libraries(bench_${name} PRIVATE logitkit::logitkit)
endforeach()

add_bench_library(cpu_floor native/cpu_floor.cc)
target_link_libraries(bench_cpu_floor PRIVATE hwy::hwy)

if(LOGITKIT_CUDA)
  add_bench_library(gpu_floor native/gpu_floor.cu)
  add_bench_library(block_reduce native/block_reduce.cu)
  target_include_directories(bench_block_reduce PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(bench_gpu_floor bench_block_reduce PROPERTIES CUDA_RUNTIME_LIBRARY Static)
endif()

# Pinned, since llama.cpp's C API changes between builds.
set(llama_build 9222)
set(llama_prefix ${PROJECT_SOURCE_DIR}/build/llama-${llama_build})
find_program(LOGITKIT_BENCH_CONDA NAMES micromamba mamba conda)
if(LOGITKIT_BENCH_CONDA AND NOT EXISTS ${llama_prefix}/lib/libllama.so)
  message(STATUS "Installing llama.cpp b${llama_build} into ${llama_prefix}")
  execute_process(COMMAND ${LOGITKIT_BENCH_CONDA} create --yes --quiet --prefix ${llama_prefix}
                          --channel conda-forge "llama.cpp=${llama_build}=cpu*")
endif()
if(EXISTS ${llama_prefix}/lib/libllama.so)
  add_bench_library(llama native/llama_chain.cc)
  target_include_directories(bench_llama SYSTEM PRIVATE ${llama_prefix}/include)
  target_link_libraries(bench_llama PRIVATE ${llama_prefix}/lib/libllama.so)
  target_compile_definitions(bench_llama PRIVATE BENCH_LLAMA_BUILD="b${llama_build}")
else()
  message(WARNING "No llama.cpp: its benchmark column will say \"skipped\". "
                  "It is installed from conda-forge, by micromamba, mamba or conda.")
endif()
